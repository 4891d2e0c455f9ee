//! The one terminal request that the `rustix` crate lacks.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use super::check;

/// Adds `byte` to the input of `terminal`, as if it had been typed. The kernel allows that only on the
/// caller's controlling terminal, and from Linux 6.2 only if `dev.tty.legacy_tiocsti` is set.
pub fn push_input(terminal: BorrowedFd, byte: u8) -> io::Result<()> {
    // SAFETY: `terminal` is borrowed, so it is open, and the request reads one byte through the pointer.
    check(unsafe { libc::ioctl(terminal.as_raw_fd(), libc::TIOCSTI, &raw const byte) }).map(drop)
}
