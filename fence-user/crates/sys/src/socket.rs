//! A socket option that no crate in use wraps.

use std::io;
use std::os::fd::{AsFd, AsRawFd};

use super::check;

/// The number by which the kernel programs know the network namespace of `socket`.
pub fn network_namespace(socket: impl AsFd) -> io::Result<u64> {
    let mut cookie = 0_u64;
    let mut size = size_of_val(&cookie) as libc::socklen_t;
    let (fd, into) = (socket.as_fd().as_raw_fd(), (&raw mut cookie).cast());
    // SAFETY: the kernel writes at most `size` bytes, which `cookie` has.
    check(unsafe {
        libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_NETNS_COOKIE, into, &mut size)
    })?;
    Ok(cookie)
}
