//! The mount calls that the jail is built with.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use anyhow::{Result, bail};
use fence_sys::mount::{Extent, make_read_only, set_flags};
use rustix::fs::{CWD, FileType, fstat};
use rustix::io::Errno;
use rustix::mount::{
    FsMountFlags, FsOpenFlags, MountAttrFlags, MoveMountFlags, OpenTreeFlags, fsconfig_create,
    fsconfig_set_string, fsmount, fsopen, move_mount, open_tree,
};

/// Clones the mount at `path` alone, without those below it.
pub fn copy_one(from: impl AsFd, path: &Path) -> Result<OwnedFd> {
    copy(from, path, OpenTreeFlags::empty())
}

/// Clones `path` with the mounts below it. An empty path is `from` itself.
pub fn copy_tree(from: impl AsFd, path: &Path) -> Result<OwnedFd> {
    let tree = copy(from, path, OpenTreeFlags::AT_RECURSIVE)?;
    if FileType::from_raw_mode(fstat(&tree)?.st_mode).is_symlink() {
        seal(&tree)?;
    }
    Ok(tree)
}

fn copy(from: impl AsFd, path: &Path, flags: OpenTreeFlags) -> Result<OwnedFd> {
    let always = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_EMPTY_PATH
        | OpenTreeFlags::AT_SYMLINK_NOFOLLOW;
    Ok(open_tree(from, path, flags | always).map_err(io::Error::from)?)
}

/// Makes a mount read-only, `nosuid` and `nodev`. A mounted symlink needs this for bubblewrap to
/// work in the jail: it adds missing flags by path, which follows the symlink and fails.
pub fn seal(mount: &OwnedFd) -> io::Result<()> {
    let flags = libc::MOUNT_ATTR_RDONLY | libc::MOUNT_ATTR_NOSUID | libc::MOUNT_ATTR_NODEV;
    set_flags(mount, flags, Extent::OneMount)
}

pub fn read_only(tree: OwnedFd) -> Result<OwnedFd> {
    make_read_only(&tree, Extent::WholeTree)?;
    Ok(tree)
}

pub fn attach(mount: &OwnedFd, path: impl AsRef<Path>) -> Result<()> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH;
    match move_mount(mount, "", CWD, path.as_ref(), flags) {
        Err(Errno::NOSPC) => bail!(
            "the protected paths need more mounts than the sysctl fs.mount-max allows: raise it, or give the job a smaller directory to write in"
        ),
        moved => Ok(moved.map_err(io::Error::from)?),
    }
}

pub fn tmpfs(mode: &str) -> Result<OwnedFd> {
    filesystem("tmpfs", &[("mode", mode)], MountAttrFlags::empty())
}

pub fn filesystem(kind: &str, options: &[(&str, &str)], flags: MountAttrFlags) -> Result<OwnedFd> {
    let context = fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
    for &(key, value) in options {
        fsconfig_set_string(&context, key, value)?;
    }
    fsconfig_create(&context)?;
    let flags = flags | MountAttrFlags::MOUNT_ATTR_NOSUID | MountAttrFlags::MOUNT_ATTR_NODEV;
    Ok(fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, flags)?)
}

/// Turns "not found" into success: a path that was removed after planning needs no mount.
pub fn ignore_not_found<T: Default>(error: anyhow::Error) -> Result<T> {
    match error.downcast_ref::<io::Error>() {
        Some(error) if error.kind() == ErrorKind::NotFound => Ok(T::default()),
        _ => Err(error),
    }
}
