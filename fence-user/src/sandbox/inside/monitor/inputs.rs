//! Files that the caller passes open for reading.
//!
//! Such a descriptor refers to the host's mount, so the job could reopen it for writing through
//! `/proc/self/fd`, bypassing the jail's read-only mount or the job's own copy.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result};
use fence_core::printable::shown;
use fence_sys::fd::proc_link;
use fence_wire::channel::Fd;
use rustix::fs::{
    FileType, MemfdFlags, OFlags, Stat, StatVfsMountFlags, fcntl_getfl, fstat, fstatvfs,
    memfd_create, tell,
};

use crate::os::resolved_path::can_change;

/// Reopens the file at the same offset: through the jail's mount, if only that mount makes it read-only,
/// and as a nameless copy, if the job has another file at its path or none.
pub fn confine(outer: &mut Fd) -> Result<()> {
    let link = proc_link(outer.0.as_raw_fd());
    let original = fstat(&*outer)?;
    let is_named_file =
        FileType::from_raw_mode(original.st_mode).is_file() && original.st_nlink > 0;
    let may_write = fcntl_getfl(&*outer)?.intersects(OFlags::WRONLY | OFlags::RDWR);
    if !is_named_file || may_write || is_read_only(&*outer) || !can_change(&link) {
        return Ok(());
    }
    let path = fs::read_link(&link)?;
    let mut inner = match open_same(&path, &original) {
        Some(inner) if is_read_only(&inner) => inner,
        Some(_) => return Ok(()),
        // The job has a `/proc` of its own, and the size of a file there means nothing.
        None if path.starts_with("/proc") => return Ok(()),
        None => nameless_copy(&link, &original).with_context(|| {
            format!(
                "cannot copy {} for the command; pipe it in instead",
                shown(&path)
            )
        })?,
    };
    inner.seek(SeekFrom::Start(tell(&*outer).unwrap_or(0)))?;
    *outer = Fd(inner.into());
    Ok(())
}

fn open_same(path: &Path, original: &Stat) -> Option<File> {
    let mut options = File::options();
    options.read(true).custom_flags(libc::O_NONBLOCK);
    let inner = options.open(path).ok()?;
    let found = fstat(&inner).ok()?;
    (found.st_dev == original.st_dev && found.st_ino == original.st_ino).then_some(inner)
}

fn nameless_copy(link: &Path, original: &Stat) -> io::Result<File> {
    let in_memory = |_| memfd_create("input", MemfdFlags::CLOEXEC).map(File::from);
    let mut copy = tempfile::tempfile_in("/tmp").or_else(in_memory)?;
    let mut content = File::open(link)?.take(original.st_size as u64);
    io::copy(&mut content, &mut copy)?;
    File::open(proc_link(copy.as_raw_fd()))
}

fn is_read_only(file: impl AsFd) -> bool {
    fstatvfs(file).is_ok_and(|mount| mount.f_flag.contains(StatVfsMountFlags::RDONLY))
}
