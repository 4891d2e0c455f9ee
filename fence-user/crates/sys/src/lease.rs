//! File leases, with which one process makes every other wait before it opens a file.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use super::check;

/// The `libc` crate lacks it.
const F_SETSIG: libc::c_int = 10;

/// Until `file` is closed, an `open` of it waits, for up to 45 seconds by default. Fails with
/// `WouldBlock` while another descriptor for it is open.
pub fn take(file: &File) -> io::Result<()> {
    set(file, libc::F_WRLCK)
}

/// Like [`take`], but only an `open` for writing waits, and only a descriptor for writing makes it fail.
pub fn take_against_writers(file: &File) -> io::Result<()> {
    set(file, libc::F_RDLCK)
}

/// Whether a process has begun to wait since [`take_against_writers`].
pub fn has_writer_waiting(file: &File) -> io::Result<bool> {
    Ok(control(file, libc::F_GETLEASE, 0)? != libc::c_long::from(libc::F_RDLCK))
}

fn set(file: &File, kind: libc::c_int) -> io::Result<()> {
    // The kernel announces a waiting process with a signal. SIGIO would end this one, and SIGURG is
    // ignored.
    control(file, F_SETSIG, libc::SIGURG)?;
    control(file, libc::F_SETLEASE, kind).map(drop)
}

fn control(file: &File, command: libc::c_int, value: libc::c_int) -> io::Result<libc::c_long> {
    // SAFETY: each of the three commands above takes an integer, and accesses no memory.
    check(unsafe { libc::fcntl(file.as_raw_fd(), command, value) })
}
