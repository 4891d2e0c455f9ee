//! What the supervisor and the helper say to each other.

use std::ffi::OsString;

use serde::{Deserialize, Serialize};

use crate::kernel::Options;

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Make a cgroup and a jail, whose first process will talk on the descriptor sent along.
    Jail { id: String, options: Options },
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
    /// End the job and remove its cgroup, or detach.
    Finish,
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
    pub judges_unix_sockets: bool,
}
