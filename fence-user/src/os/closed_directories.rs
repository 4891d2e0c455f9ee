//! Lets root, once it has no capabilities, name a working directory that lies behind a closed one.
//!
//! After `su`, root may be in a user's private home. Its job inherits that working directory, and can
//! use it by relative paths. The supervisor has to find the same files by their absolute paths. So it
//! takes a mount namespace of its own, in which the closed directories are open, and hold nothing
//! but the way down.

use std::fs::{self, Permissions};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use fence_core::policy::PROJECT_FILE;
use fence_core::printable::shown;
use fence_sys::identity::set_capabilities;
use nix::sched::{CloneFlags, unshare};
use rustix::fs::{AtFlags, CWD, Mode, OFlags};
use rustix::io::Errno;
use rustix::mount::{self, MountFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags};
use rustix::thread::{self, CapabilitySet};

/// Call it as root, with the job's groups. In an ordinary directory it changes nothing.
pub(super) fn make_way_to_working_directory() -> Result<()> {
    let working = std::env::current_dir()?;
    let closed = closed_ancestors(&working)?;
    let (Some(innermost), Some(outermost)) = (closed.first(), closed.last()) else {
        return Ok(());
    };
    for directory in &closed {
        // The job could open this one again, and then have what the supervisor never saw.
        ensure!(
            directory.metadata()?.uid() != 0,
            "root has closed {0} to itself, as an earlier job may have done; open it with `chmod u+rwx {0}`",
            shown(directory)
        );
    }
    for policy in between(outermost, innermost).map(|directory| directory.join(PROJECT_FILE)) {
        ensure!(
            policy.symlink_metadata().is_err(),
            "cannot read {}: a job of root's has no capabilities, and {} is closed to it; pass --user, or start in another directory",
            shown(&policy),
            shown(outermost)
        );
    }
    cover(outermost, innermost, &working).with_context(|| {
        format!(
            "{} is closed to a job of root's; pass --user, or start in another directory",
            shown(outermost)
        )
    })
}

/// Those of `directory` and its ancestors that root cannot enter without capabilities, innermost first.
fn closed_ancestors(directory: &Path) -> Result<Vec<&Path>> {
    let mut opened = Vec::<(&Path, OwnedFd)>::new();
    for ancestor in directory.ancestors() {
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        // A network filesystem may refuse root too, and the policy then cannot be read.
        if let Ok(handle) = rustix::fs::open(ancestor, flags, Mode::empty()) {
            opened.push((ancestor, handle));
        }
    }
    let held = thread::capabilities(None)?;
    set_capabilities(CapabilitySet::empty(), held.permitted)?;
    opened.retain(|(_, handle)| {
        rustix::fs::statat(handle, ".", AtFlags::empty()).err() == Some(Errno::ACCESS)
    });
    set_capabilities(held.effective, held.permitted)?;
    Ok(opened.into_iter().map(|(path, _)| path).collect())
}

fn cover(outermost: &Path, innermost: &Path, working: &Path) -> Result<()> {
    let mut originals = Vec::new();
    for directory in between(outermost, innermost) {
        originals.push((directory, directory.metadata()?));
    }
    unshare(CloneFlags::CLONE_NEWNS)?;
    mount::mount_change(
        "/",
        MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC,
    )?;
    // The job can climb as far as the directory just below the closed ones.
    let reachable = working
        .ancestors()
        .find(|it| it.parent() == Some(innermost));
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_RECURSIVE;
    let tree = reachable
        .map(|path| mount::open_tree(CWD, path, flags))
        .transpose()?;

    mount::mount("tmpfs", outermost, "tmpfs", MountFlags::empty(), None)?;
    fs::create_dir_all(reachable.unwrap_or(innermost))?;
    for (directory, original) in originals {
        fs::set_permissions(directory, Permissions::from_mode(0o555))?;
        chown(directory, Some(original.uid()), Some(original.gid()))?;
    }
    mount::mount_remount(outermost, MountFlags::BIND | MountFlags::RDONLY, "")?;
    if let (Some(tree), Some(path)) = (tree, reachable) {
        mount::move_mount(tree, "", CWD, path, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?;
    }
    Ok(std::env::set_current_dir(working)?)
}

/// The directories from `innermost` up to `outermost`, with both.
fn between<'a>(outermost: &'a Path, innermost: &'a Path) -> impl Iterator<Item = &'a Path> {
    innermost
        .ancestors()
        .take_while(move |it| it.starts_with(outermost))
}
