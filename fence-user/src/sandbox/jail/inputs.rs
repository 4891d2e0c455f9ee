//! Files that the caller passes open for reading.
//!
//! Such a descriptor refers to the host's mount, so the job could reopen it for writing through
//! `/proc/self/fd`, bypassing the jail's read-only mount.

use std::fs::{self, File};
use std::io::{Seek, SeekFrom};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::PathBuf;

use rustix::fs::{OFlags, StatVfsMountFlags, fcntl_getfl, fstatvfs};

use crate::os::resolved_path::can_change;

/// Reopens the file through the jail's mount, at the same offset, if only that mount makes it
/// read-only. Otherwise returns `descriptor`. Call it inside the finished jail.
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
