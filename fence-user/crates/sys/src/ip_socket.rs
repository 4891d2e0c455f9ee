//! IP sockets that the supervisor holds.

use std::fmt;
use std::net::SocketAddr;
use std::os::fd::AsFd;

use fence_common::table::MAX_WAITING_QUERIES;
use rustix::net::{SocketType, getsockname, ipproto, sockopt};

#[derive(Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[repr(u8)]
pub enum Transport {
    Tcp = fence_common::address::TCP,
    Udp = fence_common::address::UDP,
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
