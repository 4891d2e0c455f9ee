//! Finds the credentials that a job must not read: those of services that it may not reach, those of
//! its routes, and a proxy's.
//!
//! The supervisor runs this before the job starts, as the user. It only reads.

mod copies;
mod findings;
mod fixed_listing;
mod git_files;
mod git_logs;
mod later;
mod ssh_keys;
mod well_known;
mod wildcard;

use std::path::PathBuf;
use std::rc::Rc;

use fence_core::credentials::{Reach, VariableScreen};
use fence_core::policy::Files;
use fence_core::receipt::Credentials;
use fence_core::warning::Warning;
use findings::Findings;
pub use fixed_listing::keep_concealed;
use git_logs::GitLog;
use later::LaterCredentials;

use super::inputs::Inputs;
use super::requests::MountRequest;
use super::scrubber::Scrubber;
use crate::git;

/// How the job is kept from credentials.
pub struct Concealment {
    /// Real paths, each to be hidden or replaced.
    pub files: Vec<(PathBuf, MountRequest)>,
    /// Paths in hidden directories that the policy reveals.
    pub revealed: Vec<PathBuf>,
    /// The project's git configuration, with the job's version of each file that has a credential.
    pub git_files: Vec<(PathBuf, String)>,
    /// Those of the project, its linked worktrees, and the submodules directly in it.
    pub git_dirs: Vec<PathBuf>,
    pub git_logs: Vec<GitLog>,
    pub later: LaterCredentials,
    /// The real paths of the credentials that the job gets, in whole or in part.
    pub given: Vec<PathBuf>,
    pub scrubber: Scrubber,
    pub variables: VariableScreen,
    /// For the receipt.
    pub names: Credentials,
    pub warnings: Vec<Warning>,
}

/// `rules` are the policy's file rules, with each pattern replaced by its matches.
pub fn find(inputs: &Inputs, rules: &Files, global_git: Rc<git::Global>) -> Concealment {
    let Inputs {
        loaded, context, ..
    } = *inputs;
    let reach = Reach::new(loaded, inputs.mode, context);
    let mut findings = Findings::new(loaded, rules, &global_git, context);
    let visible_files = well_known::find(&mut findings, &reach);
    ssh_keys::find(&mut findings, &reach);

    let variables = VariableScreen::new(reach.clone(), visible_files);
    let of_variables = variables.apply(&mut Vec::from_iter(context.env.clone()));
    let scrubber = Scrubber::new(
        loaded,
        reach.clone(),
        inputs.routes.redactions.clone(),
        Rc::clone(&global_git),
        context,
    );
    let git_dirs = git_logs::git_dirs(&loaded.project);
    let git_logs = git_logs::find(&mut findings, &git_dirs, &reach, &scrubber);
    let git_files = git_files::find(&mut findings, &scrubber);
    copies::of_routes(&mut findings, &scrubber, &inputs.routes.helper_files);
    copies::of_variables(&mut findings, &of_variables.hidden);
    copies::of_proxy_logins(&mut findings);

    let mut names = findings.take_names();
    names.hidden.splice(..0, of_variables.hidden);
    names.visible.splice(..0, of_variables.visible);
    Concealment {
        revealed: findings.revealed_inside_hidden(),
        warnings: std::mem::take(&mut findings.warnings),
        later: LaterCredentials::new(std::mem::take(&mut findings.expected), reach),
        given: std::mem::take(&mut findings.given),
        files: findings.into_requests(),
        git_files,
        git_dirs,
        git_logs,
        scrubber,
        variables,
        names,
    }
}
