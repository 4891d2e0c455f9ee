//! The messages between the supervisor and the helper.

use std::ffi::{CStr, OsString};

use serde::{Deserialize, Serialize};

use crate::coverage::Coverage;
use crate::run_id::RunId;

/// The name prefix of the abstract socket on which a supervisor waits for its helper.
pub const SOCKET_PREFIX: &str = "fence/helper/";
/// The helper and the supervisor must have the same version.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");
/// The argument that makes `fence` act as a jail's first process. Its standard input is then the
/// socket to the supervisor.
pub const INIT_ARGUMENT: &CStr = c"jail-init";

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Create a cgroup and a jail. Sent with these descriptors, in order: the socket for the jail's
    /// first process, `passed_sockets` IP sockets for the job, and the resolver's sockets.
    Jail {
        id: RunId,
        options: Options,
        passed_sockets: usize,
    },
    /// Load programs for existing cgroups. Allowed only if root started the run directly.
    Load {
        id: RunId,
        options: Options,
        attach: Attach,
    },
    /// The maps are filled: attach what [`Request::Load`] loaded.
    Attach,
    /// Attach a job's server-name check. Sent with a socket for the answer, an [`crate::mount_plan::Outcome`].
    CheckNames,
    /// Reset the connections that a policy reload has revoked.
    ResetRevoked,
    /// Check that the programs of `fence attach` are still attached.
    Verify,
    /// The allowed Unix socket at `path` was recreated. Mount the new one, sent as a descriptor, in
    /// the jail.
    Remount { slot: usize, path: OsString },
    /// End the job and remove its cgroup, or detach.
    Finish,
    /// Like [`Request::Finish`], but the programs of an enforcing `fence attach` stay attached.
    Leave,
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    /// The helper is ready for a request.
    Hello(Hello),
    /// Sent with the descriptors of the shared maps. For a job, a socket that was made in its cgroup
    /// follows them.
    Loaded(Loaded),
    /// With the reason why containers can still open packet sockets, if that was asked for and failed.
    Attached(Option<String>),
    /// Whether the programs are still attached.
    Verified(bool),
    /// A line for `--verbose`.
    Log(String),
    /// Something to tell the user, which does not end the run.
    Warning(String),
    /// A refused connection could not be reset, and its client will hang.
    CannotReset,
    Finished,
    Failed(String),
}

#[derive(Serialize, Deserialize)]
pub struct Hello {
    pub version: String,
    pub pid: i32,
    /// Whether the helper started in the caller's session. False if sudo gave it a pty of its own,
    /// in which case the job cannot have the caller's controlling terminal.
    pub shares_session: bool,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Options {
    pub audit: bool,
    pub verbose: bool,
    /// Whether to try filtering Unix sockets, which not every kernel can.
    pub filter_unix_sockets: bool,
    /// How many addresses can be pinned at once.
    pub pins: u32,
}

/// What `fence attach` asks for.
#[derive(Serialize, Deserialize)]
pub struct Attach {
    pub coverage: Coverage,
    /// The processes to leave out, though not their children: each pid, with its start time as in
    /// `/proc/PID/stat`.
    pub spared: Vec<(u32, u64)>,
    pub wake_at_exec: bool,
    /// Whether to refuse packet sockets to containers.
    pub filter_packet_sockets: bool,
    /// The group that the system bus is to see covered processes in.
    pub bus_group: Option<u32>,
}

#[derive(Serialize, Deserialize)]
pub struct Loaded {
    pub cgroup: OsString,
    /// The jail's first process.
    pub init: Option<i32>,
    pub unix_guard: UnixGuard,
}

/// How eBPF programs filter Unix sockets.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum UnixGuard {
    /// By the socket that a call is about to reach, however the caller named it.
    Active,
    /// Only by the address that the caller gives, for this reason. That is exact for an abstract
    /// socket, but a link gets round it for a path.
    ByAddress(String),
    /// Not at all, for this reason.
    Absent(String),
}
