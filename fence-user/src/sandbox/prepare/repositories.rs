//! Puts a [`Guard`] on each repository that a plan names.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use fence_core::printable::shown;
use fence_core::warning::Warning;
use fence_wire::RunId;

use crate::os::directory::Directory;
use crate::sandbox::git::GUARD_DIRECTORY;
use crate::sandbox::git_guard::Guard;
use crate::sandbox::plan::FilePlan;
use crate::sandbox::plan::repositories::{Relocation, WorkingTree, cannot_exclude};

#[derive(Default)]
pub struct Guarded {
    /// By git directory.
    pub guards: BTreeMap<PathBuf, Guard>,
    /// The hidden files that are marked in an index.
    pub marked: Vec<PathBuf>,
}

pub fn guard(plan: &mut FilePlan, run: &RunId) -> Result<Guarded> {
    let repositories = std::mem::take(&mut plan.repositories);
    let mut guarded = Guarded::default();
    for config in &repositories.configs {
        if let Err(error) = guarded.relocate(config, plan, run) {
            let guard_directory = config.git_dir.join(GUARD_DIRECTORY);
            plan.requests.withdraw_own_version(&guard_directory);
            plan.warnings.push(Warning::Notice(format!(
                "git cannot change its settings in {} during this run: {error:#}",
                shown(&config.git_dir)
            )));
        }
    }
    for tree in &repositories.trees {
        guarded.mark_hidden(tree, plan).with_context(|| {
            format!(
                "cannot keep git from committing the hidden files in {} as empty",
                shown(&tree.path)
            )
        })?;
    }
    for git_dir in &repositories.excludes {
        make_exclude_file(git_dir).with_context(|| cannot_exclude(git_dir))?;
    }
    Ok(guarded)
}

impl Guarded {
    fn relocate(&mut self, config: &Relocation, plan: &mut FilePlan, run: &RunId) -> Result<()> {
        let guard = self.guard_of(&config.git_dir)?;
        guard.relocate_config()?;
        plan.watch.note_relocated(config.git_dir.join("config"));
        if config.job_gets_copy {
            let copy = guard.copy_config(run, &plan.credentials.scrubber)?;
            plan.requests.supply_directory(&guard.path(), &copy);
        }
        Ok(())
    }

    fn mark_hidden(&mut self, tree: &WorkingTree, plan: &FilePlan) -> Result<()> {
        let full = |path: &[u8]| tree.path.join(OsStr::from_bytes(path));
        let is_hidden = |path: &[u8]| {
            let path = full(path);
            let mut private = plan.private.directories.iter();
            plan.requests.is_hidden_by_policy(&path)
                || plan.requests.text_at(&path).is_some()
                || private.any(|directory| path.starts_with(directory))
        };
        let marked = self.guard_of(&tree.git_dir)?.mark_hidden(is_hidden)?;
        self.marked.extend(marked.iter().map(|path| full(path)));
        Ok(())
    }

    fn guard_of(&mut self, git_dir: &Path) -> Result<&mut Guard> {
        Ok(match self.guards.entry(git_dir.into()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(Guard::enter(git_dir)?),
        })
    }
}

fn make_exclude_file(git_dir: &Path) -> io::Result<()> {
    let info = Directory::open(git_dir)?.subdirectory("info")?;
    if info.join("exclude").symlink_metadata().is_err() {
        info.replace("exclude", b"")?;
    }
    Ok(())
}
