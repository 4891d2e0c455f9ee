//! Opens and examines TCP and UDP sockets.

use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::{fmt, io};

use fence_common::table::MAX_WAITING_QUERIES;
use rustix::net::{
    AddressFamily, SocketFlags, SocketType, getsockname, ipproto, socket_with, sockopt,
};

#[derive(Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[repr(u8)]
pub enum Transport {
    Tcp = fence_common::address::TCP,
    Udp = fence_common::address::UDP,
}

#[derive(Clone, Copy, serde::Serialize, serde::Deserialize)]
pub struct SocketKind {
    pub transport: Transport,
    pub is_v6: bool,
}

impl SocketKind {
    /// A new non-blocking socket, in this thread's network namespace.
    pub fn open(self) -> io::Result<OwnedFd> {
        let family = if self.is_v6 {
            AddressFamily::INET6
        } else {
            AddressFamily::INET
        };
        let kind = match self.transport {
            Transport::Tcp => SocketType::STREAM,
            Transport::Udp => SocketType::DGRAM,
        };
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        Ok(socket_with(family, kind, flags, None)?)
    }
}

/// The transport and local address of a TCP or UDP socket.
pub fn bound_to(socket: impl AsFd) -> Option<(Transport, SocketAddr)> {
    let address = getsockname(&socket).ok()?.try_into().ok()?;
    let kind = sockopt::socket_type(&socket).ok()?;
    match (kind, sockopt::socket_protocol(&socket).ok()??) {
        (SocketType::STREAM, ipproto::TCP) => Some((Transport::Tcp, address)),
        (SocketType::DGRAM, ipproto::UDP) => Some((Transport::Udp, address)),
        _ => None,
    }
}

/// Enlarges the receive buffer of `socket` to hold a burst of DNS queries. Exceeding `rmem_max`
/// needs root. Memory is used only while queries are queued.
pub fn enlarge_receive_buffer(socket: impl AsFd) {
    /// Includes the kernel's overhead for each packet.
    const BYTES_PER_QUERY: usize = 1024;
    // The kernel doubles the figure that it is given.
    let size = MAX_WAITING_QUERIES as usize * BYTES_PER_QUERY / 2;
    // Without `CAP_NET_ADMIN`, the size is capped at `rmem_max`. Dropped queries are counted.
    let _ = sockopt::set_socket_recv_buffer_size_force(&socket, size)
        .or_else(|_| sockopt::set_socket_recv_buffer_size(&socket, size));
}

impl fmt::Display for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Tcp => "tcp",
            Self::Udp => "udp",
        })
    }
}
