//! Gives a running job the new socket of a listed service that has restarted. The helper runs this,
//! on a thread that has the user's file permissions.
//!
//! Landlock rules and bind mounts refer to an inode, and a running job's Landlock rules cannot be
//! extended. So the new socket is mounted in a directory that the job was allowed from the start,
//! and a symlink to it is mounted on the listed path.

use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use fence_sys::identity::Identity;
use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, fstat, open, statat};
use rustix::mount::{MoveMountFlags, OpenTreeFlags, UnmountFlags, move_mount, open_tree, unmount};
use rustix::process::{Pid, fchdir};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space, set_thread_groups};

use super::own_directory::SocketSlot;

/// Mounts `socket`, which the user has opened, in `slot` of the jail, and links `path` to it. Every
/// path is resolved with that user's permissions.
pub fn remount(
    init: Pid,
    user: &Identity,
    socket: &OwnedFd,
    slot: SocketSlot,
    path: &Path,
) -> Result<()> {
    let is_socket = FileType::from_raw_mode(fstat(socket)?.st_mode) == FileType::Socket;
    ensure!(is_socket, "it is no socket");
    let socket = copy(socket, "".as_ref(), OpenTreeFlags::AT_EMPTY_PATH)?;
    let jail = std::fs::File::open(format!("/proc/{init}/ns/mnt"))?;
    // Use a separate thread, so that only it enters the mount namespace and takes the user's ids.
    let in_jail = || {
        fence_sys::process::unshare_mounts()?;
        move_into_link_name_space(jail.as_fd(), Some(LinkNameSpaceType::Mount))?;
        set_thread_groups(&user.groups)?;
        fence_sys::process::set_filesystem_ids(user.uid, user.gid);
        replace(&slot.socket(), &socket)?;
        if !path.is_symlink() {
            replace(
                path,
                &copy(CWD, &slot.link(), OpenTreeFlags::AT_SYMLINK_NOFOLLOW)?,
            )?;
        }
        Ok(())
    };
    std::thread::scope(|scope| scope.spawn(in_jail).join())
        .map_err(|_| anyhow!("a thread panicked"))?
}

fn copy(from: impl AsFd, path: &Path, flags: OpenTreeFlags) -> Result<OwnedFd> {
    let always = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
    let copy = open_tree(from, path, flags | always)?;
    super::calls::seal(&copy)?;
    // Otherwise what the warden mounts on it would appear on the host.
    fence_sys::mount::make_private(&copy)?;
    Ok(copy)
}

/// Mounts `mount` on `path`. Any socket mounted there is unmounted first, because nothing can be
/// mounted on top of a file that has been deleted.
fn replace(path: &Path, mount: &OwnedFd) -> Result<()> {
    let (parent, name) = path
        .parent()
        .zip(path.file_name())
        .context("it is no file")?;
    fchdir(open(parent, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?)?;
    let file = statat(CWD, name, AtFlags::SYMLINK_NOFOLLOW)?;
    if FileType::from_raw_mode(file.st_mode) == FileType::Socket {
        // Fails harmlessly if this is the host's new socket, which is not a mount point.
        let _ = unmount(name, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW);
    }
    Ok(move_mount(
        mount,
        "",
        CWD,
        name,
        MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH,
    )?)
}
