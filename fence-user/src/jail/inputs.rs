//! Files that the caller passes open for reading.
//!
//! Such a descriptor belongs to the host's mount, so `/proc/self/fd` would reopen it for writing.

use std::fs::{self, File};
use std::io::{Seek, SeekFrom};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::PathBuf;

use rustix::fs::{OFlags, StatVfsMountFlags, fcntl_getfl, fstatvfs};

use crate::os::resolved_path::can_change;

/// The same file at the same position, but on the jail's mount if only that keeps it read-only.
/// Call it inside the finished jail.
pub fn confine(descriptor: OwnedFd) -> OwnedFd {
    let outer = File::from(descriptor);
    reopen(&outer).unwrap_or(outer).into()
}

fn reopen(mut outer: &File) -> Option<File> {
    let link = PathBuf::from(format!("/proc/self/fd/{}", outer.as_raw_fd()));
    let file = outer.metadata().ok()?;
    let may_write = fcntl_getfl(outer)
        .ok()?
        .intersects(OFlags::WRONLY | OFlags::RDWR);
    if !file.is_file() || may_write || is_read_only(outer) || !can_change(&link) {
        return None;
    }
    let path = fs::read_link(link).ok()?;
    let mut inner = File::options()
        .read(true)
        .custom_flags(libc::O_NONBLOCK)
        .open(path)
        .ok()?;
    let found = inner.metadata().ok()?;
    if (found.dev(), found.ino()) != (file.dev(), file.ino()) || !is_read_only(&inner) {
        return None;
    }
    inner
        .seek(SeekFrom::Start(outer.stream_position().unwrap_or(0)))
        .ok()?;
    Some(inner)
}

fn is_read_only(file: impl AsFd) -> bool {
    fstatvfs(file).is_ok_and(|mount| mount.f_flag.contains(StatVfsMountFlags::RDONLY))
}
