//! Completes a plan with the mounts that depend on what `prepare` has made, and lists them all for
//! the jail.

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::rc::Rc;

use anyhow::Result;
use fence_core::credentials::VariableScreen;
use fence_core::policy::Files;
use fence_core::receipt::{Credentials, Limit, limits};
use fence_core::warning::Warning;
use fence_wire::mount_plan::Plan;

use super::file_plan::FilePlan;
use super::lookup_files::LookupFiles;
use super::requests::MountRequests;
use super::watch::FileWatch;
use super::{aliases, credentials, gh, git_program, holdings, repositories, steps};

/// The job's view of the files, ready to be mounted.
pub struct Layout {
    pub plan: Plan,
    /// What the plan was made from.
    pub requests: MountRequests,
    /// The file rules, with each pattern replaced by its matches.
    pub files: Files,
    /// The detached mounts that the plan attaches.
    pub mounts: Vec<OwnedFd>,
    /// Variables to set for the job.
    pub environment: Vec<(OsString, OsString)>,
    pub variables: VariableScreen,
    /// The well-known credentials that were found.
    pub credentials: Credentials,
    pub wraps_codex: bool,
    pub has_gh_socket: bool,
    /// What the file rules do not cover.
    pub limits: Vec<Limit>,
    /// Printed to standard error at the start.
    pub warnings: Vec<Warning>,
    pub lookup_files: Rc<LookupFiles>,
    /// The real paths of the listed sockets that the job can reach.
    pub sockets: Vec<PathBuf>,
}

/// What is known only once the plan has been carried out.
pub struct Made<'a> {
    /// The overlays.
    pub mounts: Vec<OwnedFd>,
    /// Copies a protected path into the run's store.
    pub copier: holdings::Copier<'a>,
}

/// Returns the layout, and what the keeper must check when the run ends.
pub fn complete(plan: FilePlan, made: Made) -> Result<(Layout, FileWatch)> {
    let FilePlan {
        inputs,
        mut requests,
        private,
        credentials,
        mut watch,
        ..
    } = plan;
    let context = inputs.context;

    repositories::scrub_configs(&mut requests, &credentials);
    let policy = &inputs.loaded.policy;
    let mut needs_git_check = !policy.routes().repos.is_empty();
    match &plan.copy {
        Some(copy) => copy.temporary.request(&mut requests),
        None => {
            let project = &inputs.loaded.project;
            needs_git_check |=
                git_program::provide_rules(&mut requests, &watch, project, plan.repositories)?;
        }
    }
    if needs_git_check {
        git_program::mount_check(&mut requests)?;
    }
    let has_gh_socket = gh::provide_settings(&mut requests, policy);
    let lookup_files = LookupFiles::guard(&mut requests, &inputs.project_and_home());
    // After the others, so that it repeats every restriction.
    aliases::cover_second_mounts(&mut requests)?;
    holdings::arrange(&mut requests, &mut watch, made.copier);

    let mut mount_plan = steps::from_requests(&requests);
    if let Some(copy) = &plan.copy {
        copy.adjust(&mut mount_plan, &requests);
    }
    let for_listings =
        credentials::keep_concealed(&mut mount_plan, &requests, &credentials.later, context);
    let mut environment = private.environment();
    environment.extend(for_listings);

    let mut limits = watch.limits();
    if !inputs.loaded.policy.files().patterns.is_empty() {
        limits.push(limits::patterns());
    }
    limits.extend(private.limits());
    let layout = Layout {
        plan: mount_plan,
        requests,
        files: plan.files,
        mounts: made.mounts,
        environment,
        variables: credentials.variables,
        credentials: credentials.names,
        wraps_codex: plan.wraps_codex,
        has_gh_socket,
        limits,
        warnings: plan.warnings,
        lookup_files: lookup_files.into(),
        sockets: plan.sockets,
    };
    Ok((layout, watch))
}
