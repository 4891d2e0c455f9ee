//! How the holder of a Unix socket learns which fences are around the cgroup that made it.
//!
//! The kernel makes the accepted end of a connection in the cgroup of the client. So a server learns
//! in this way about its client, with no pid, even after that client has exited.

use bytemuck::{Pod, Zeroable};

/// A `SOL_SOCKET` option that the kernel does not have. Each fence adds one [`Mark`] to its value.
/// Outside every fence, reading it fails with ENOPROTOOPT.
pub const SO_FENCES: i32 = i32::from_be_bytes(*b"fnce");

/// A run's id, padded with zeros.
pub type RunIdWords = [u64; 4];

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Mark {
    pub run: RunIdWords,
    pub kind: FenceKind,
    /// Under an attachment, non-zero if the socket's peer has another PID namespace than the supervisor.
    pub peer_in_container: u32,
}

#[repr(transparent)]
#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
pub struct FenceKind(u32);

impl FenceKind {
    /// `fence run` or `fence start`.
    pub const JOB: Self = Self(1);
    /// `fence attach`, enforcing.
    pub const ATTACHMENT: Self = Self(2);
    /// `fence attach --audit`.
    pub const AUDIT: Self = Self(3);
}
