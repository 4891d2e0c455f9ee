//! Makes what a plan needs in the user's repositories.

use std::ffi::OsStr;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result, bail};
use fence_core::printable::shown;
use fence_core::warning::Warning;
use fence_wire::RunId;
use fence_wire::mount_plan::Action;
use fence_wire::overlay::{Marks, Overlay};

use crate::git::GUARD_DIRECTORY;
use crate::git_index::conflict_among;
use crate::held::Held;
use crate::os::directory::Directory;
use crate::sandbox::git_guard::Guards;
use crate::sandbox::outside::Overlays;
use crate::sandbox::plan::FilePlan;
use crate::sandbox::plan::repositories::{
    GuardedRepository, Repositories, WorkingTree, cannot_exclude,
};
use crate::sandbox::plan::requests::MountRequest;

/// `held` is the run's store, which it lacks only if there is no state directory.
pub fn guard(plan: &mut FilePlan, run: &RunId, held: Option<&Held>) -> Result<Guards> {
    let repositories = plan.repositories.clone();
    for tree in &repositories.trees {
        refuse_hidden_conflict(tree, &repositories).with_context(|| {
            format!(
                "cannot keep git from committing the hidden files in {} as empty",
                shown(&tree.path)
            )
        })?;
    }
    for git_dir in &repositories.excludes {
        make_exclude_file(git_dir).with_context(|| cannot_exclude(git_dir))?;
    }

    let scrubber = plan.credentials.scrubber.clone();
    let mut guards = Guards::new(&repositories, run, held, &scrubber)?;
    for (number, repository) in repositories.guarded.iter().enumerate() {
        if let Err(error) = relocate(&mut guards, number, repository, plan) {
            let guard_directory = repository.git_dir.join(GUARD_DIRECTORY);
            plan.requests.withdraw_own_version(&guard_directory);
            plan.warnings.push(Warning::Notice(format!(
                "git cannot change its settings in {} during this run: {error:#}",
                shown(&repository.git_dir)
            )));
        }
    }
    for logs in &repositories.logs {
        let copy = held.context("there is no state directory");
        let copy = copy.and_then(|held| guards.copy_logs(logs, held, &scrubber));
        let copy = copy.with_context(|| cannot_mask(logs))?;
        plan.requests.supply_directory(logs, &copy);
    }
    for (number, file) in repositories.fetch_heads.iter().enumerate() {
        let copy = || -> Result<_> {
            let held = held.context("there is no state directory")?;
            let copy = Guards::scratch(held, "fetched")?.join(number.to_string());
            let (directory, name) = Directory::around(file)?;
            std::fs::write(&copy, scrubber.git_log(file, &directory.read(name)?))?;
            Ok(copy)
        };
        let copy = copy().with_context(|| cannot_mask(file))?;
        plan.requests.supply_directory(file, &copy);
    }
    guards.save(held)?;
    Ok(guards)
}

/// Gives the job its own version of each directory of Git LFS that is read-only, and adds the overlays to
/// `mounts`.
pub fn open_lfs(
    plan: &mut FilePlan,
    held: Option<&Held>,
    overlays: Overlays,
    mounts: &mut Vec<OwnedFd>,
) {
    for (number, lfs) in plan.repositories.lfs.iter().enumerate() {
        let overlay = |held| {
            let upper = Guards::scratch(held, &format!("lfs-{number}"))?;
            overlays.mount(Overlay {
                lower: lfs.into(),
                work: upper.with_extension("work").into(),
                upper: upper.into(),
                top: Default::default(),
                marks: Marks::Readable,
                listing: Default::default(),
            })
        };
        if let Some(Ok(mount)) = held.map(overlay) {
            plan.requests.supply(lfs, Action::Attach(mounts.len()));
            mounts.push(mount);
        } else {
            // That is enough while no file has changed.
            plan.requests.withdraw_own_version(lfs);
            if lfs.join("tmp").is_dir() {
                plan.requests.add(lfs.join("tmp"), MountRequest::Scratch);
            }
        }
    }
}

fn relocate(
    guards: &mut Guards,
    number: usize,
    repository: &GuardedRepository,
    plan: &mut FilePlan,
) -> Result<()> {
    let git_dir = &repository.git_dir;
    guards.relocate(number, repository)?;
    if repository.job_gets_copy {
        let copy = guards.copy_config(number, &plan.credentials.scrubber)?;
        plan.requests
            .supply_directory(&git_dir.join(GUARD_DIRECTORY), &copy);
    }
    Ok(())
}

fn refuse_hidden_conflict(tree: &WorkingTree, repositories: &Repositories) -> Result<()> {
    let is_hidden = |path: &[u8]| {
        repositories
            .hidden
            .contains(&tree.path.join(OsStr::from_bytes(path)))
    };
    if let Some(path) = conflict_among(&tree.git_dir, is_hidden)? {
        bail!(
            "{} has a merge conflict; resolve it first, or do not hide it",
            shown(OsStr::from_bytes(&path).as_ref())
        );
    }
    Ok(())
}

fn make_exclude_file(git_dir: &Path) -> io::Result<()> {
    let info = Directory::open(git_dir)?.subdirectory("info")?;
    if info.join("exclude").symlink_metadata().is_err() {
        info.replace("exclude", b"")?;
    }
    Ok(())
}

fn cannot_mask(path: &Path) -> String {
    format!(
        "cannot mask a login in {}; remove the login there, or add --reveal for that path",
        shown(path)
    )
}
