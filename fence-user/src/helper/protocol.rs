//! What the supervisor and the helper say to each other.

use std::ffi::OsString;

use serde::{Deserialize, Serialize};

use crate::kernel::Options;

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Make a cgroup and a jail. These come along: the descriptor on which the jail's first process
    /// will talk, `passed_sockets` IP sockets that the job is to have, and the resolver's sockets.
    Jail {
        id: String,
        options: Options,
        passed_sockets: usize,
    },
    /// Load programs for an existing cgroup. Only real root may ask.
    Load {
        id: String,
        options: Options,
        cgroup: OsString,
    },
    /// The tables are filled: attach what [`Request::Load`] loaded.
    Attach,
    /// End the connections that a reload has revoked.
    CutRevoked,
    /// The listed Unix socket at `path` has been made anew: give the job the one sent along.
    Remount { slot: usize, path: OsString },
    /// End the job and remove its cgroup, or detach.
    Finish,
    /// Like [`Request::Finish`], but an attachment stays.
    Leave,
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    /// The helper is ready for a request.
    Hello,
    /// In place of [`Reply::Hello`]: run the descriptor sent along to get a helper.
    Ticket,
    /// The maps' descriptors come along.
    Loaded(Loaded),
    Attached,
    /// A line from the programs, for `--verbose`.
    Log(String),
    /// Something to tell the user, which does not end the run.
    Warning(String),
    /// A refused connection could not be ended, and its client will hang.
    CannotCut,
    Finished,
    Failed(String),
}

#[derive(Serialize, Deserialize)]
pub struct Loaded {
    pub cgroup: OsString,
    /// The jail's first process.
    pub init: Option<i32>,
    pub unix_guard: UnixGuard,
}

/// Whether programs judge Unix sockets.
#[derive(PartialEq, Serialize, Deserialize)]
pub enum UnixGuard {
    Active,
    /// They were not asked for, or this kernel has no means.
    Absent,
    /// The kernel seems to have the means, and refused.
    Failed(String),
}
