//! The messages between the supervisor and the helper.
//!
//! The helper says [`Hello`], and the supervisor gives it one [`Task`]. Nothing else is ever sent on
//! that first socket. Each later request has a channel that exists only once the request makes sense,
//! and carries the channel for its answer. If that closes unanswered, the helper has failed, and
//! [`Hello::ending`] says why.

use std::ffi::{CStr, OsString};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::channel::{Channel, Fd, Receiver, Sender};
use crate::coverage::Coverage;
use crate::outcome::Outcome;
use crate::run_id::RunId;
use crate::warden::ToKeeper;

/// The helper is installed as a file of its own, so it can be from another build than the supervisor.
/// Raise this with every change to a message, or to the layout of a map. A test checks that.
pub const PROTOCOL: u32 = 1;
/// The helper holds the eBPF programs, so it must also be from the same release.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");
/// The name prefix of the abstract socket on which a supervisor waits for its helper.
pub const SOCKET_PREFIX: &str = "fence/helper/";
/// The argument that makes `fence` act as a jail's first process. Its standard input is then the
/// socket to the supervisor.
pub const INIT_ARGUMENT: &CStr = c"jail-init";

/// The supervisor's end of the first socket.
pub type ToHelper = Channel<Task, Hello>;
/// The helper's end.
pub type ToSupervisor = Channel<Hello, Task>;

#[derive(Serialize, Deserialize)]
pub struct Hello {
    /// The helper's [`PROTOCOL`].
    pub protocol: u32,
    pub version: String,
    pub pid: i32,
    /// Whether the helper started in the caller's session. False if sudo gave it a pty of its own,
    /// in which case the job cannot have the caller's controlling terminal.
    pub shares_session: bool,
    /// Closing it, as a killed supervisor does, ends a job. An enforcing attachment stays.
    pub control: Sender<Control>,
    pub events: Receiver<Event>,
    /// Brings one message, once the helper has cleaned up.
    pub ending: Receiver<Outcome>,
    /// The supervisor shuts this down once it has closed every map.
    pub leaving: Sender<()>,
}

/// The requests of every run.
#[derive(Serialize, Deserialize)]
pub enum Control {
    /// Reset the connections that a policy reload has revoked.
    ResetRevoked,
    /// End the job and remove its cgroup, or detach.
    Finish,
}

/// Something that the helper reports unasked, and that does not end the run.
#[derive(Serialize, Deserialize)]
pub enum Event {
    /// A refused connection could not be reset, and its client will hang.
    CannotReset,
    /// A [`Remount`] has failed.
    CannotRemount { path: OsString, why: String },
}

#[derive(Serialize, Deserialize)]
pub enum Task {
    Job {
        job: Job,
        answer: Sender<LoadedJob>,
    },
    /// Allowed only if root started the run directly.
    Attachment {
        attachment: Attachment,
        answer: Sender<LoadedAttachment>,
    },
}

/// Create a cgroup, attach the programs to it, and start the jail's first process in it.
#[derive(Serialize, Deserialize)]
pub struct Job {
    pub id: RunId,
    pub options: Options,
    /// The jail's first process gets its mount plan on this.
    pub jail_socket: Fd,
    /// The warden serves the keeper on this.
    pub warden: ToKeeper,
    /// The IP sockets that are passed to the job, as by socket activation.
    pub passed_sockets: Vec<Fd>,
    /// The resolver's UDP sockets, whose buffers only root can enlarge.
    pub resolver_sockets: Vec<Fd>,
}

#[derive(Serialize, Deserialize)]
pub struct LoadedJob {
    pub programs: Loaded,
    /// The error says why none can be kept.
    pub kept: Outcome<KeptSets>,
    pub cgroup: OsString,
    /// The pid of the jail's first process.
    pub init: i32,
    /// A socket that was made in the job's cgroup, and so shows which fences are around the job.
    pub job_socket: Fd,
    pub requests: Sender<Remount>,
}

/// Where the helper keeps programs and maps between jobs.
pub const KEPT_DIRECTORY: &str = "/sys/fs/bpf/fence";
/// A set is free only some time after its job, so jobs that follow each other closely need several.
pub const MAX_KEPT_SETS_PER_USER: usize = 8;
pub const MAX_KEPT_SETS: usize = 16;

/// The sets of programs and maps that are kept for the user's jobs.
#[derive(Clone, Serialize, Deserialize)]
pub struct KeptSets {
    pub count: usize,
    /// Whether this job has one of them.
    pub is_reusing: bool,
}

/// The allowed Unix socket at `path` was recreated. Mount the new one in the jail.
#[derive(Serialize, Deserialize)]
pub struct Remount {
    pub slot: usize,
    pub path: OsString,
    pub socket: Fd,
}

/// Load programs for existing cgroups, as `fence attach` does.
#[derive(Serialize, Deserialize)]
pub struct Attachment {
    pub id: RunId,
    pub options: Options,
    pub coverage: Coverage,
    /// Where cgroup2 is mounted.
    pub hierarchy: PathBuf,
    pub particulars: Particulars,
    /// The processes to leave out, though not their children.
    pub spared: Vec<SparedProcess>,
    pub wake_at_exec: bool,
    /// Whether to refuse packet sockets to containers.
    pub filter_packet_sockets: bool,
    /// The group that the system bus is to see covered processes in.
    pub bus_group: Option<u32>,
    /// The paths of the Unix sockets that would look up a name for a client that is connected already.
    pub lookup_sockets: Vec<String>,
}

/// What `fence ps` and `fence detach` need to know of an attachment, even after its run has ended.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Particulars {
    pub name: Option<String>,
    /// The regular files that get its events.
    pub events_files: Vec<OsString>,
    pub metrics_file: Option<OsString>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct SparedProcess {
    pub pid: u32,
    /// As in `/proc/PID/stat`. It tells this process from a later one with its pid.
    pub start_time: u64,
}

#[derive(Serialize, Deserialize)]
pub struct LoadedAttachment {
    pub programs: Loaded,
    pub lists: ListMaps,
    /// Present if it takes over the sockets, the destinations and the events of an ended attachment.
    pub predecessor: Option<PredecessorMaps>,
    pub attach: Sender<Attach>,
}

/// The maps that only an attachment has.
#[derive(Serialize, Deserialize)]
pub struct ListMaps {
    pub steps: Fd,
    pub containers: Fd,
    pub names: Fd,
}

/// Those maps of the last attachment that the new one reads once, and has its own of.
#[derive(Serialize, Deserialize)]
pub struct PredecessorMaps {
    pub pins: Fd,
    pub server_names: Fd,
    pub control: Fd,
    pub counters: Fd,
}

/// The maps are filled: attach the programs.
#[derive(Serialize, Deserialize)]
pub struct Attach {
    /// The ids of the cgroups whose processes are not filtered, since they are the host's resolvers.
    pub exempt: Vec<u64>,
    pub answer: Sender<Attached>,
}

#[derive(Serialize, Deserialize)]
pub struct Attached {
    /// Why containers can still open packet sockets, if refusing those was asked for and failed.
    pub packet_socket_failure: Option<String>,
    pub lookup_clients: Vec<LookupClient>,
    pub connections: Vec<OpenConnection>,
    pub verify: Sender<Verify>,
}

/// An outbound connection that a covered process made before the programs were attached.
#[derive(Serialize, Deserialize)]
pub struct OpenConnection {
    pub pid: u32,
    /// A [`fence_common::table::PeerKey`].
    pub peer: [u64; 4],
    /// Whether an earlier attachment has judged it.
    pub is_inherited: bool,
}

/// A covered process that was connected to a name service before the programs were attached.
#[derive(Serialize, Deserialize)]
pub struct LookupClient {
    pub pid: i32,
    pub uid: u32,
    /// The path of its executable.
    pub program: OsString,
}

/// Asks whether the programs are still attached.
#[derive(Serialize, Deserialize)]
pub struct Verify {
    pub answer: Sender<bool>,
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

/// What the helper has loaded, for a job or an attachment.
#[derive(Serialize, Deserialize)]
pub struct Loaded {
    pub maps: SharedMaps,
    pub unix_guard: UnixGuard,
    /// Under `--verbose`, each program's name and how many instructions the verifier walked for it.
    pub verification_costs: Vec<(String, u32)>,
}

/// The only maps that the supervisor gets.
#[derive(Serialize, Deserialize)]
pub struct SharedMaps {
    pub networks: Fd,
    pub ports: Fd,
    pub pins: Fd,
    pub server_names: Fd,
    pub peers: Fd,
    pub flows: Fd,
    pub unix_names: Fd,
    pub exempt: Fd,
    pub namespaces: Fd,
    pub servers: Fd,
    pub control: Fd,
    pub counters: Fd,
    pub events: Fd,
    pub denials: Fd,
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
