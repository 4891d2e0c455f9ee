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
    // The kernel announces a waiting process with a signal. SIGIO would end this one, and SIGURG is
    // ignored.
    for (command, value) in [(F_SETSIG, libc::SIGURG), (libc::F_SETLEASE, libc::F_WRLCK)] {
        // SAFETY: both commands take an integer, and access no memory.
        check(unsafe { libc::fcntl(file.as_raw_fd(), command, value) })?;
    }
    Ok(())
}
