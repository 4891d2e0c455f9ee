//! Files that the caller passes open for reading.
//!
//! Such a descriptor refers to the host's mount, so the job could reopen it for writing through
//! `/proc/self/fd`, bypassing the jail's read-only mount.

use std::fs::{self, File};
use std::io::{Seek, SeekFrom};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::OpenOptionsExt;

use fence_wire::channel::Fd;
use rustix::fs::{FileType, OFlags, StatVfsMountFlags, fcntl_getfl, fstat, fstatvfs, tell};

use crate::os::resolved_path::can_change;

/// Reopens the file through the jail's mount, at the same offset, if only that mount makes it
/// read-only.
pub fn confine(descriptor: &mut Fd) {
    if let Some(inner) = reopen(descriptor) {
        *descriptor = Fd(inner.into());
    }
}

fn reopen(outer: &Fd) -> Option<File> {
    let link = fence_sys::fd::proc_link(outer.0.as_raw_fd());
    let original = fstat(outer).ok()?;
    let is_file = FileType::from_raw_mode(original.st_mode).is_file();
    let flags = fcntl_getfl(outer).ok()?;
    let may_write = flags.intersects(OFlags::WRONLY | OFlags::RDWR);
    if !is_file || may_write || is_read_only(outer) || !can_change(&link) {
        return None;
    }
    let path = fs::read_link(link).ok()?;
    let mut inner = File::options()
        .read(true)
        .custom_flags(libc::O_NONBLOCK)
        .open(path)
        .ok()?;
    let found = fstat(&inner).ok()?;
    let is_same_file = found.st_dev == original.st_dev && found.st_ino == original.st_ino;
    if !is_same_file || !is_read_only(&inner) {
        return None;
    }
    let offset = tell(outer).unwrap_or(0);
    inner.seek(SeekFrom::Start(offset)).ok()?;
    Some(inner)
}

fn is_read_only(file: impl AsFd) -> bool {
    fstatvfs(file).is_ok_and(|mount| mount.f_flag.contains(StatVfsMountFlags::RDONLY))
}
