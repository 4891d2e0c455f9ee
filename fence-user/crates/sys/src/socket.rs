//! Socket options and calls that no crate in use wraps.

use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use fence_common::mark::SO_FENCES;
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};

use super::check;

/// The options that are read here. For some others, such as `SO_GET_FILTER`, the kernel writes more
/// bytes than the size that it is given.
#[derive(Clone, Copy)]
#[repr(i32)]
pub enum SocketOption {
    NetworkNamespace = libc::SO_NETNS_COOKIE,
    PeerGroups = libc::SO_PEERGROUPS,
    /// fence's own, which its programs answer.
    Fences = SO_FENCES,
}

/// The cookie of the network namespace of `socket`, which is how eBPF programs identify it.
pub fn network_namespace(socket: impl AsFd) -> io::Result<u64> {
    let mut cookie = [0; size_of::<u64>()];
    option(socket, SocketOption::NetworkNamespace, &mut cookie)?;
    Ok(u64::from_ne_bytes(cookie))
}

/// The supplementary groups of a Unix socket's peer, as the kernel recorded them.
pub fn peer_groups(socket: impl AsFd) -> io::Result<Vec<u32>> {
    const MAX_GROUPS: usize = 65_536;
    let mut groups = vec![0_u32; MAX_GROUPS];
    let size = option(
        socket,
        SocketOption::PeerGroups,
        bytemuck::cast_slice_mut(&mut groups),
    )?;
    groups.truncate(size / size_of::<u32>());
    Ok(groups)
}

/// Reads the option `name` into `value`. Returns its length.
pub fn option(socket: impl AsFd, name: SocketOption, value: &mut [u8]) -> io::Result<usize> {
    let mut size = value.len() as libc::socklen_t;
    let fd = socket.as_fd().as_raw_fd();
    let into = value.as_mut_ptr().cast();
    // SAFETY: `into` points to the `size` writable bytes of `value`, and for each `SocketOption` the
    // kernel writes no more.
    check(unsafe { libc::getsockopt(fd, libc::SOL_SOCKET, name as i32, into, &mut size) })?;
    Ok(size as usize)
}

/// Sends one datagram with `files` attached.
pub fn send_with_files(socket: BorrowedFd, message: &[u8], files: &[BorrowedFd]) -> io::Result<()> {
    let mut space = vec![MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(files.len()))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(files));
    sendmsg(
        socket,
        &[IoSlice::new(message)],
        &mut control,
        SendFlags::empty(),
    )?;
    Ok(())
}
