//! What the kernel programs report.

use bytemuck::{Pod, Zeroable};

use crate::address::Target;
use crate::table::{PeerKey, ProcessStamp};

/// The bytes in the supervisor's rings. With a ring each, neither kind of event can crowd out the other.
#[derive(Clone, Copy)]
pub struct RingSizes {
    /// For processes and allowed traffic.
    pub details: u32,
    pub denials: u32,
}

impl RingSizes {
    pub const OF_JOB: Self = Self {
        details: 1 << 20,
        denials: 1 << 18,
    };
    /// An attachment may cover a whole host, and its events wait in the rings while it restarts.
    pub const OF_ATTACHMENT: Self = Self {
        details: 1 << 21,
        denials: 1 << 20,
    };
}

/// The most bytes of a command line that are kept.
pub const MAX_ARGS: usize = 8192;
/// Non-urgent events wake the supervisor at most once in this many nanoseconds. It reads the ring
/// again this long after each wake-up, to pick up those that did not wake it.
pub const WAKE_INTERVAL: u64 = 100_000_000;

#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Tag(u16);

impl Tag {
    /// `detail` is the parent's pid.
    pub const FORK: Self = Self(1);
    /// `detail` is the length of the arguments, as many of which as fit follow the event.
    pub const EXEC: Self = Self(2);
    pub const ALLOWED: Self = Self(3);
    /// Bytes have been counted.
    pub const TRAFFIC: Self = Self(4);
    pub const DENIED_CONNECT: Self = Self(5);
    pub const DENIED_SEND: Self = Self(6);
    /// `detail` is the socket type.
    pub const DENIED_SOCKET: Self = Self(7);
    /// The name that the connection asked for follows the event.
    pub const DENIED_NAME: Self = Self(8);
    pub const DENIED_INBOUND: Self = Self(9);
    /// Only under `--verbose`. `detail` is the socket's last status.
    pub const CLOSED: Self = Self(10);
    /// Only under `fence attach`. A [`crate::coverage::NewCgroup`] follows the event.
    pub const NEW_CGROUP: Self = Self(11);
    /// Only under `fence attach`: a covered process is in a network namespace that has no resolver.
    /// The namespace's cookie follows the event.
    pub const NEW_NAMESPACE: Self = Self(12);
    pub const DENIED_PACKET_SOCKET: Self = Self(13);
    /// A TCP connection that was reported as allowed has ended, and its peer never accepted it.
    pub const UNANSWERED: Self = Self(14);
}

/// Why something was refused.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Cause(u16);

impl Cause {
    pub const NONE: Self = Self(0);
    pub const UNLISTED: Self = Self(1);
    pub const DENIED_ADDRESS: Self = Self(2);
    pub const HOST_SERVICE: Self = Self(3);
    /// A source route, a forged source, or a loopback address on another interface.
    pub const IP_OPTIONS: Self = Self(4);
    pub const NAME_MISMATCH: Self = Self(5);
    pub const NAME_MISSING: Self = Self(6);
    pub const UNKNOWN_PROTOCOL: Self = Self(7);
    pub const REVOKED: Self = Self(8);
    pub const PASSED_SOCKET: Self = Self(9);
}

/// The head of every record in the supervisor's rings.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Event {
    pub who: ProcessStamp,
    pub about: PeerKey,
    pub tag: Tag,
    pub cause: Cause,
    pub detail: u32,
}

/// Asks the helper to reset a TCP connection, since dropping packets alone would leave the client
/// hanging. These have their own ring, which a flood of denials cannot fill and a user cannot
/// write.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct ResetRequest {
    pub cookie: u64,
    pub source: Target,
    pub destination: Target,
    pub bound_interface: u32,
    pub family: u32,
}
