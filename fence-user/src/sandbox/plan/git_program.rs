//! Has fence mounted in place of the system's git, so that `inside::git_check` can refuse a command
//! that would stop half-way at a read-only or hidden file.

use std::path::{Path, PathBuf};

use anyhow::Result;
use fence_wire::jail::git_check::{PROGRAMS, Rules, real_program};
use fence_wire::mount_plan::Action;

use super::requests::{MountRequest, MountRequests};
use super::watch::FileWatch;
use crate::os::executable::is_executable;
use crate::os::resolved_path::real_path;
use crate::sandbox::git;
use crate::sandbox::search::protected_list::{self, SUBMODULES};

/// `marked` are the hidden files that are marked in an index, and `private` the directories of which
/// the job has its own version.
pub fn add_check(
    requests: &mut MountRequests,
    watch: &FileWatch,
    project: &Path,
    marked: Vec<PathBuf>,
    private: &[PathBuf],
) -> Result<()> {
    let is_needed = !watch.found.git_dirs.is_empty()
        || requests
            .restrictions()
            .iter()
            .any(|(path, _)| path.starts_with(project) && git::tree_of(path).is_some());
    let fence = std::env::current_exe()?;
    // Under `--user`, fence may be a file that only root can execute.
    if !is_needed || !is_executable(&fence) {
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
    let rules = serde_json::to_string(&rules(watch, marked, private))?;
    requests.provide(Rules::FILE, Action::Text(rules));
    Ok(())
}

/// What the check must know of the jail.
fn rules(watch: &FileWatch, marked: Vec<PathBuf>, private: &[PathBuf]) -> Rules {
    let mut rules = Rules {
        marked: marked.into_iter().map(Into::into).collect(),
        private: private.iter().map(Into::into).collect(),
        ..Rules::default()
    };
    rules.marked.sort();
    if let Some(search) = &watch.search {
        let names = protected_list::entries(search.protect_git).map(|(name, _)| *name);
        rules.listed = names
            .filter(|name| *name != SUBMODULES)
            .map(Into::into)
            .collect();
        rules.exempt = search.exempt.iter().map(Into::into).collect();
        rules.git_dirs = watch
            .found
            .git_dirs
            .iter()
            .flat_map(|dir| real_path(dir))
            .map(Into::into)
            .collect();
    }
    rules
}
