//! The planner's steps, in order.

use std::path::PathBuf;
use std::rc::Rc;
use std::sync::LazyLock;

use anyhow::Result;
use fence_core::policy::Files;
use fence_core::warning::Warning;
use fence_wire::jail::codex::WRAPPER;

use super::copy::{ProjectCopy, request_copy};
use super::credentials::{self, Concealment};
use super::file_rules::{FileRules, Grants, OtherPaths};
use super::inputs::Inputs;
use super::private::{Choice, HomeRules, PrivateDirectories};
use super::repositories::{self, Repositories};
use super::requests::MountRequests;
use super::watch::FileWatch;
use super::{aliases, own_files, patterns, sockets, system};
use crate::git;
use crate::sandbox::agents::spec;
use crate::sandbox::outside::codex;

/// What a run would mount, and what it must make first. Working it out has changed nothing.
pub struct FilePlan<'a> {
    pub(in crate::sandbox) inputs: &'a Inputs<'a>,
    /// The mounts, and the missing files and directories that they go on.
    pub(in crate::sandbox) requests: MountRequests,
    /// The directories of which the job must be given its own version.
    pub(in crate::sandbox) private: PrivateDirectories,
    /// Set if the job works in a copy of the project.
    pub(in crate::sandbox) copy: Option<ProjectCopy>,
    /// The edits that the repositories need.
    pub(in crate::sandbox) repositories: Repositories,
    pub(in crate::sandbox) credentials: Concealment,
    /// What the keeper must check when the run ends.
    pub(in crate::sandbox) watch: FileWatch,
    /// Printed to standard error at the start.
    pub(in crate::sandbox) warnings: Vec<Warning>,
    /// The file rules, with each pattern replaced by its matches.
    pub(super) files: Files,
    /// The real paths of the listed sockets that the job can reach.
    pub(super) sockets: Vec<PathBuf>,
    pub(super) wraps_codex: bool,
}

/// Parses the built-in tables that every plan needs, for a caller that has to wait anyway.
pub fn load_tables() {
    LazyLock::force(&fence_core::credentials::TABLE);
    LazyLock::force(&spec::AGENTS);
}

pub fn plan_mounts<'a>(inputs: &'a Inputs<'a>) -> Result<FilePlan<'a>> {
    let Inputs {
        loaded, context, ..
    } = *inputs;
    let mut requests = MountRequests::default();
    let mut warnings = Vec::new();

    let global_git = Rc::new(git::Global::read(context));
    let expanded = patterns::expand(
        loaded.policy.files(),
        &loaded.project,
        &global_git.paths,
        context,
    )?;
    let files = expanded.files;
    let mut credentials = credentials::find(inputs, &files, global_git);
    let grants = Grants::of(&files, loaded, context, &mut requests.mount_points)?;

    // The jail's own rules come first, since they decide which `write` rules can take effect.
    system::for_any_user(&mut requests)?;
    if nix::unistd::getuid().is_root() {
        let mut own = inputs.project_and_home();
        own.extend(grants.implied(&requests.mount_points));
        system::for_root(&mut requests, &own);
    }
    let writable = grants.writable(&requests.mount_points);
    let mut sockets = sockets::guard(&mut requests, inputs, &writable, &mut warnings);
    let named_files = [&inputs.records[..], &inputs.ask_files].concat();
    let own_files = own_files::guard(&mut requests, loaded, context, &named_files)?;

    // Before the rules, so that none takes the user's project for writable.
    for root in grants.copied() {
        request_copy(&mut requests, root);
        aliases::cover_second_mounts(&mut requests)?;
    }

    // The agents' directories are chosen before the policy's rules, which protect what is in them.
    let choice = Choice::of(loaded, context, &grants, &mut requests.mount_points)?;
    let rules = FileRules {
        files: &files,
        grants: &grants,
        project: &loaded.project,
        context,
    };
    let others = OtherPaths {
        own_files,
        executed: choice.executed(&requests.mount_points),
        credentials: &credentials,
    };
    let mut watch = rules.apply(&mut requests, others, expanded.indexes, &mut warnings)?;
    warnings.extend(expanded.warnings);
    warnings.append(&mut credentials.warnings);
    sockets.retain(|path| !requests.is_hidden_by_policy(path));

    // They are replaced after the rules, which hold inside them too.
    let mut private = PrivateDirectories::request(
        &mut requests,
        choice,
        &watch.exposure,
        &credentials.scrubber,
        &mut warnings,
    )?;
    let writable = grants.writable(&requests.mount_points);
    let copy = ProjectCopy::plan(&mut requests, inputs, &files, &writable, &credentials)?;
    let wrapper = codex::Wrapper::find(&loaded.policy, context);
    if let Some(wrapper) = &wrapper {
        requests.provide(WRAPPER, wrapper.mount());
    }

    // git must overlook all that is hidden or replaced, so it comes after those.
    let repositories = repositories::plan(
        &mut requests,
        &watch,
        &private.directories,
        &credentials,
        &mut warnings,
    )?;
    let rules = HomeRules {
        inputs,
        files: &files,
        grants: &grants,
        credentials: &credentials,
        sockets: &sockets,
    };
    private.request_home(&mut requests, &rules)?;
    // Now that it is known which directories will be made.
    credentials.later.guard(&mut requests, context);
    if let Some(project) = loaded.workspace() {
        let missing = credentials.later.missing_in(project);
        watch
            .hidden
            .extend(missing.filter(|path| requests.is_writable(path)));
    }
    Ok(FilePlan {
        inputs,
        requests,
        private,
        copy,
        repositories,
        credentials,
        watch,
        warnings,
        files,
        sockets,
        wraps_codex: wrapper.is_some(),
    })
}
