//! What the programs remember about each of the job's sockets.

use bytemuck::{Pod, Zeroable};

use crate::address::Address;
use crate::event::Cause;
use crate::first_bytes::FirstBytes;
use crate::lists::Assignment;
use crate::table::{NameBytes, PeerKey, PeerStats, ProcessStamp, STUB_PORTS};

/// A socket's filtering state.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Status(u8);

impl Status {
    /// No destination has been approved.
    pub const IDLE: Self = Self(0);
    /// `peer` is approved.
    pub const OPEN: Self = Self(1);
    /// `peer` is approved, and what is sent is being read for host names.
    pub const CHECKING: Self = Self(2);
    /// Connected to a listener of the job's own.
    pub const OWN: Self = Self(3);
    /// Connected to the resolver or the proxy over TCP.
    pub const RESOLVER: Self = Self(4);
    /// Permanently refused. The reset request has not been queued yet.
    pub const REFUSED: Self = Self(5);
    /// Permanently refused, and the helper has been asked to reset it.
    pub const RESET_REQUESTED: Self = Self(6);
    /// Not filtered: it was open before fence attached, or it belongs to the host's resolver.
    pub const EXEMPT: Self = Self(7);
    /// Not filtered, and not the job's: a process that the attachment does not cover last used it.
    pub const UNCOVERED: Self = Self(8);
    /// A raw socket of one of the host's own processes, under `--host`.
    pub const RAW: Self = Self(9);
    /// A container wants to connect to `peer`, and its packets are dropped until its list is known.
    pub const HELD: Self = Self(10);
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct SocketState {
    /// The process that last created, connected or called `sendmsg` with an address on the socket.
    pub owner: ProcessStamp,
    pub peer: PeerKey,
    /// The list that its destinations are judged by.
    pub assigned: Assignment,
    /// The policy's generation when `peer` was approved.
    pub generation: u32,
    /// The sequence number of the connection's first byte.
    pub first_byte: u32,
    /// Non-zero once a name has passed the check.
    pub name_checked: u32,
    /// The sequence number of the first byte that `first_bytes` has not read.
    pub next_byte: u32,
    pub status: Status,
    /// Non-zero once a UDP socket has had a destination other than `peer`. From then on, each
    /// packet's own destination must be checked.
    pub mixed: u8,
    /// Non-zero from a connection's first packet until it is reported.
    pub unreported: u8,
    /// Non-zero if an audit has already recorded this connection as a denial.
    pub audited: u8,
    /// How many DNS servers the socket has addressed.
    pub servers_seen: u32,
    /// The DNS server that was redirected to each of the resolver's ports.
    pub servers: [Address; STUB_PORTS],
    pub cursor: Cursor,
    /// Non-zero if one of the host's own processes uses it as a DHCP client, under `--host`.
    pub is_dhcp_client: u16,
    /// Non-zero from a TCP connection's first packet until the peer accepts it.
    pub awaits_answer: u16,
    /// The name that last passed the check, if `name_checked` is set.
    pub checked_name: NameBytes,
    pub first_bytes: FirstBytes,
}

impl SocketState {
    /// Whether a policy reload has revoked `peer`, whose entry is `peer_stats`.
    #[inline(always)]
    pub fn is_revoked(&self, peer_stats: &PeerStats) -> bool {
        self.generation < peer_stats.valid_from
            || self.name_checked != 0 && self.generation < peer_stats.named_valid_from
    }
}

/// Marks a socket that a service manager passed to the job, or one accepted from it.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct PassedSocket {
    /// The only local port that it may use.
    pub port: u64,
}

/// The server-name check's position in the current TCP segment.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Cursor {
    pub at: u32,
    pub end: u32,
    /// How many line feeds to give the parser after a FIN. See [`FirstBytes::ends_at_close`].
    pub line_feeds: u16,
    pub cause: Cause,
    /// The offset in the packet of `ahead`.
    pub ahead_at: u32,
    pub zero: u32,
    /// A copy of some of the segment, since each read of the packet is a call.
    pub ahead: [u8; READ_AHEAD],
}

pub const READ_AHEAD: usize = 64;
