//! Has fence mounted in place of the system's git, as `inside::git_check`.

use std::path::Path;
use std::time::SystemTime;

use anyhow::Result;
use fence_wire::jail::git_check::{PROGRAMS, Rules, Unseen, real_program};
use fence_wire::mount_plan::Action;

use super::repositories::Repositories;
use super::requests::{MountRequest, MountRequests};
use super::watch::FileWatch;
use crate::git;
use crate::os::executable::is_executable;

/// Gives the check its rules, if it has anything to refuse. Returns whether it has.
pub fn provide_rules(
    requests: &mut MountRequests,
    watch: &FileWatch,
    project: &Path,
    repositories: Repositories,
) -> Result<bool> {
    let is_needed = !watch.found.git_dirs.is_empty()
        || !repositories.trees.is_empty()
        || requests
            .restrictions()
            .iter()
            .any(|(path, _)| path.starts_with(project) && git::tree_of(path).is_some());
    if !is_needed {
        return Ok(false);
    }
    let guarded = repositories.guarded.into_iter();
    let guarded = guarded.filter(|it| git::is_relocated(&it.git_dir.join("config")));
    let rules = Rules {
        hidden: repositories.hidden,
        guarded: guarded.map(|it| it.git_dir.into()).collect(),
        unseen: unseen(requests, watch.planned),
    };
    requests.provide(Rules::FILE, Action::Text(serde_json::to_string(&rules)?));
    Ok(true)
}

pub fn mount_check(requests: &mut MountRequests) -> Result<()> {
    let fence = std::env::current_exe()?;
    // Under `--user`, fence may be a file that only root can execute.
    if !is_executable(&fence) {
        return Ok(());
    }
    let bind = |source: &Path| Action::Bind {
        source: source.into(),
        read_only: true,
    };
    for program in PROGRAMS.map(Path::new) {
        if program.canonicalize().is_ok_and(|real| real == program)
            && !requests.is_hidden_by_policy(program)
        {
            requests.add(program, MountRequest::Replaced(bind(&fence)));
            requests.provide(real_program(program), bind(program));
        }
    }
    Ok(())
}

/// The job's version of the home has the names that were there when the run was `planned`.
fn unseen(requests: &MountRequests, planned: SystemTime) -> Vec<Unseen> {
    let mut unseen = Vec::new();
    for (path, at_path) in &requests.paths {
        let is_overlaid = |it: &MountRequest| matches!(it, MountRequest::Overlaid(_));
        let since = if at_path.iter().any(is_overlaid) {
            planned
        } else if !requests.shows_host(path) && path.is_dir() {
            SystemTime::UNIX_EPOCH
        } else {
            continue;
        };
        let directory = path.into();
        unseen.push(Unseen { directory, since });
    }
    unseen
}
