//! What every process of the job is confined with. The supervisor chooses it, and the jail applies it.

use std::ffi::OsString;

use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
pub struct Restrictions {
    pub landlock: Landlock,
    pub mounting: Mounting,
}

/// What Landlock is to enforce. All of it must succeed, since the receipt will say that it did.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Landlock {
    /// Whether it refuses signals to processes outside the job.
    pub signals: bool,
    /// Whether it refuses the host's abstract Unix sockets.
    pub abstract_sockets: bool,
    /// Whether it refuses the host's pathname sockets, except `allowed_sockets`.
    pub path_sockets: bool,
    /// Sockets, and directories of them.
    pub allowed_sockets: Vec<OsString>,
    /// Directories that get the same right to move files as `/`.
    pub movable: Vec<OsString>,
}

/// Whether the job can mount in namespaces that it makes, as bubblewrap does.
///
/// The kernel keeps a protected path in place only while it is a mount point in the caller's own
/// namespace, and a sandbox unmounts what it does not need. So where mounting is possible, init leaves
/// a copy of the jail's mounts beneath the job's root, where nothing can unmount it.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Mounting {
    Refused,
    /// The job makes the calls itself, since Landlock does not guard pathname sockets.
    Direct,
    /// The mount server makes them.
    Served,
}

impl Mounting {
    pub fn is_possible(self) -> bool {
        self != Self::Refused
    }
}
