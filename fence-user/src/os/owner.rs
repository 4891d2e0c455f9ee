//! New files and directories that belong to the owner of the directory they are made in.
//!
//! root can be pointed at a user's directory, as by `XDG_STATE_HOME` or `--into`. Root-owned files left
//! there would lock that user out of it.

use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use rustix::fs::{self, Gid, Mode, OFlags, Uid};
use rustix::io::Errno;

/// Like `create_dir_all`, with mode 0700.
pub fn create_dir_all(path: &Path) -> io::Result<()> {
    if path.is_dir() {
        return Ok(());
    }
    create_dir_all(path.parent().ok_or(io::ErrorKind::NotFound)?)?;
    let (parent, name) = split(path)?;
    match fs::mkdirat(&parent, name, Mode::RWXU) {
        // Another run has just made it.
        Err(Errno::EXIST) if path.is_dir() => return Ok(()),
        made => made?,
    }
    let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    chown_like_parent(fs::openat(&parent, name, flags, Mode::empty())?, &parent)
}

/// Creates a file that does not exist yet, for writing, with mode 0600.
pub fn create_new(path: &Path) -> io::Result<File> {
    let (parent, name) = split(path)?;
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let file = fs::openat(&parent, name, flags, Mode::RUSR | Mode::WUSR)?;
    chown_like_parent(&file, &parent)?;
    Ok(file.into())
}

/// Writes `path` in one step, so that a crash leaves the old file or the new. Without `permissions`,
/// it gets mode 0600.
pub fn replace(path: &Path, bytes: &[u8], permissions: Option<Permissions>) -> io::Result<()> {
    let draft = path.with_extension(format!("{:016x}.tmp", fastrand::u64(..)));
    let write = || {
        let mut file = create_new(&draft)?;
        file.write_all(bytes)?;
        if let Some(permissions) = permissions {
            file.set_permissions(permissions)?;
        }
        file.sync_all()?;
        std::fs::rename(&draft, path)
    };
    write().inspect_err(|_| drop(std::fs::remove_file(&draft)))
}

/// Opens the parent directory and returns it with the file name. Using the descriptor keeps the
/// directory's owner from swapping it between steps.
fn split(path: &Path) -> io::Result<(OwnedFd, &Path)> {
    let (parent, name) = path
        .parent()
        .zip(path.file_name())
        .ok_or(io::ErrorKind::InvalidInput)?;
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    Ok((fs::open(parent, flags, Mode::empty())?, name.as_ref()))
}

fn chown_like_parent(new: impl AsFd, parent: &OwnedFd) -> io::Result<()> {
    let parent = fs::fstat(parent)?;
    if !rustix::process::geteuid().is_root() || parent.st_uid == 0 {
        return Ok(());
    }
    let uid = Uid::from_raw(parent.st_uid);
    let gid = Gid::from_raw(parent.st_gid);
    match fs::fchown(new, Some(uid), Some(gid)) {
        // A filesystem that maps all files to one owner.
        Err(Errno::PERM) => Ok(()),
        changed => Ok(changed?),
    }
}
