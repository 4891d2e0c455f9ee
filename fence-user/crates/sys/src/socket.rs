//! Socket options that no crate in use wraps.

use std::io;
use std::os::fd::{AsFd, AsRawFd};

use super::check;

/// The cookie of the network namespace of `socket`, which is how eBPF programs identify it.
pub fn network_namespace(socket: impl AsFd) -> io::Result<u64> {
    let mut cookie = 0_u64;
    let mut size = size_of_val(&cookie) as libc::socklen_t;
    let (fd, into) = (socket.as_fd().as_raw_fd(), (&raw mut cookie).cast());
    // SAFETY: `into` points to the `size` writable bytes of `cookie`, and the kernel writes no
    // more.
    check(unsafe {
        libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_NETNS_COOKIE, into, &mut size)
    })?;
    Ok(cookie)
}

/// Reads the `SOL_SOCKET` option `name` into `value`. Returns its length.
pub fn option(socket: impl AsFd, name: i32, value: &mut [u8]) -> io::Result<usize> {
    let mut size = value.len() as libc::socklen_t;
    let fd = socket.as_fd().as_raw_fd();
    let into = value.as_mut_ptr().cast();
    // SAFETY: `into` points to the `size` writable bytes of `value`, and the kernel writes no more.
    check(unsafe { libc::getsockopt(fd, libc::SOL_SOCKET, name, into, &mut size) })?;
    Ok(size as usize)
}
