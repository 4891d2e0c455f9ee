//! Network vocabulary that every module shares.

use std::fmt;
use std::net::SocketAddr;
use std::os::fd::AsFd;

use fence_common::address::{TCP, UDP};
use rustix::net::{SocketType, ipproto, sockopt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub const DNS_PORT: u16 = 53;

/// A transport that a job may use.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    Tcp,
    Udp,
}

impl Protocol {
    /// Its IP protocol number.
    pub fn number(self) -> u8 {
        match self {
            Self::Tcp => TCP,
            Self::Udp => UDP,
        }
    }
}

/// The protocol and local address of a TCP or UDP socket.
pub fn bound_to(socket: impl AsFd) -> Option<(Protocol, SocketAddr)> {
    let address = rustix::net::getsockname(&socket).ok()?.try_into().ok()?;
    let protocol = match (
        sockopt::socket_type(&socket).ok()?,
        sockopt::socket_protocol(&socket).ok()??,
    ) {
        (SocketType::STREAM, ipproto::TCP) => Protocol::Tcp,
        (SocketType::DGRAM, ipproto::UDP) => Protocol::Udp,
        _ => return None,
    };
    Some((protocol, address))
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Tcp => "tcp",
            Self::Udp => "udp",
        })
    }
}
