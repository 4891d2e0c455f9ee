//! Gives a running job the new socket of a listed service that has restarted.
//!
//! Landlock rules and bind mounts hold an inode, and a job's rules cannot be added to. So the new
//! socket goes in a directory that is open from the start, and a symlink to it on the listed path.

use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, fstat, open, statat};
use rustix::mount::{MoveMountFlags, OpenTreeFlags, UnmountFlags, move_mount, open_tree, unmount};
use rustix::process::{Pid, fchdir};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space, set_thread_groups};

use super::own_directory::SocketSlot;
use crate::identity::Identity;

/// `socket` is a file that the user has opened. Every path is walked with that user's rights.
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
    // On a thread of its own, which alone enters the jail and takes on the user's rights.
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
    super::mounts::seal(&copy)?;
    Ok(copy)
}

/// Mounts `mount` on `path`, in place of any socket that is mounted there. Nothing can be mounted on
/// top of one whose file has been removed.
fn replace(path: &Path, mount: &OwnedFd) -> Result<()> {
    let (parent, name) = path
        .parent()
        .zip(path.file_name())
        .context("it is no file")?;
    fchdir(open(parent, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?)?;
    let file = statat(CWD, name, AtFlags::SYMLINK_NOFOLLOW)?;
    if FileType::from_raw_mode(file.st_mode) == FileType::Socket {
        // Fails if the socket is the host's new one, on which nothing is mounted.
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
