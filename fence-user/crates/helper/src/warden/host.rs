//! Looks up the host's files with the user's rights, and with no symlink followed.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use fence_sys::identity::with_capabilities;
use rustix::fs::{
    Access, AtFlags, CWD, Mode, OFlags, ResolveFlags, Statx, StatxAttributes, StatxFlags, accessat,
    fstat, openat2, statx,
};
use rustix::thread::CapabilitySet;

/// Opens a path to the file. A symlink at the end is opened itself.
pub fn open(path: &Path) -> io::Result<OwnedFd> {
    open_at(CWD, path, OFlags::PATH)
}

pub fn open_directory(path: &Path) -> io::Result<OwnedFd> {
    open_at(CWD, path, OFlags::PATH | OFlags::DIRECTORY)
}

pub fn open_at(from: impl AsFd, path: &Path, flags: OFlags) -> io::Result<OwnedFd> {
    let flags = flags | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let resolve = ResolveFlags::NO_SYMLINKS;
    Ok(openat2(from, path, flags, Mode::empty(), resolve)?)
}

/// Opens a directory for more than its path: to list it, or to open handles through it.
pub fn open_for_reading(from: impl AsFd, path: &Path) -> io::Result<OwnedFd> {
    open_at(from, path, OFlags::RDONLY | OFlags::DIRECTORY)
}

/// Whether the user can list `directory`, or could give themselves that right. Otherwise a job could hide
/// what it does with `chmod`.
pub fn may_list(directory: impl AsFd) -> bool {
    let user = rustix::process::getuid().as_raw();
    let listing = Access::READ_OK | Access::EXEC_OK;
    fstat(&directory).is_ok_and(|directory| directory.st_uid == user)
        || accessat(&directory, ".", listing, AtFlags::EACCESS).is_ok()
}

/// Calls `work` with the right to open any directory. Nothing that it finds may be reported before
/// [`may_list`] has allowed it.
pub fn with_any_directory<T>(work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    let effective = CapabilitySet::SYS_ADMIN | CapabilitySet::DAC_READ_SEARCH;
    with_capabilities(effective, work).map_err(io::Error::other)?
}

/// The type and owner of `name` in `directory`, or of `directory` itself if `name` is empty.
pub fn status(directory: impl AsFd, name: impl AsRef<Path>) -> io::Result<Statx> {
    let flags = AtFlags::EMPTY_PATH | AtFlags::SYMLINK_NOFOLLOW | AtFlags::NO_AUTOMOUNT;
    let wanted =
        StatxFlags::TYPE | StatxFlags::MODE | StatxFlags::UID | StatxFlags::NLINK | StatxFlags::INO;
    Ok(statx(directory, name.as_ref(), flags, wanted)?)
}

pub fn is_mount_root(file: &Statx) -> bool {
    file.stx_attributes.contains(StatxAttributes::MOUNT_ROOT)
}

pub fn is_directory(file: &Statx) -> bool {
    u32::from(file.stx_mode) & libc::S_IFMT == libc::S_IFDIR
}

/// Whether `error` says that no such file, or no directory on the way to it, is there now.
pub fn is_absent(error: &io::Error) -> bool {
    matches!(
        error.raw_os_error(),
        Some(libc::ENOENT | libc::ENOTDIR | libc::ELOOP)
    )
}
