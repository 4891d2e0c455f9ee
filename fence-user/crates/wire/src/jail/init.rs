//! What the supervisor asks of init, the jail's first process, once the mounts are made.

use serde::{Deserialize, Serialize};

use super::monitor::{MonitorChannels, MonitorHandle};
use super::restrictions::Restrictions;
use super::trace::{TraceEvent, TraceSpec};
use crate::channel::{Channel, Sender};
use crate::helper::INIT_ARGUMENT;
use crate::outcome::Outcome;

/// What the jail is for. Init answers with an [`Outcome`].
#[derive(Serialize, Deserialize)]
pub struct Assignment {
    pub restrictions: Restrictions,
    /// Init answers these until the supervisor closes the channel. No command starts before that.
    pub listen_requests: Channel<Outcome, ListenRequest>,
    pub role: Role,
}

#[derive(Serialize, Deserialize)]
pub enum Role {
    /// Under `fence run`, init is the monitor of the one command.
    Monitor(MonitorChannels),
    /// Under `fence start`, init forks a monitor for each `fence exec`.
    Spawner(Channel<Terminated, SpawnerRequest>),
}

/// Asks that each command get a seccomp listener. It serves the mount server if there is one, and the
/// tracer if `trace` is given.
#[derive(Serialize, Deserialize)]
pub struct ListenRequest {
    pub trace: Option<TraceSpec>,
    /// For the tracer of init's own command. Other commands get theirs in [`SpawnerRequest::Spawn`].
    pub events: Sender<TraceEvent>,
}

#[derive(Serialize, Deserialize)]
pub enum SpawnerRequest {
    /// Fork a monitor for one command.
    Spawn {
        /// The monitor makes the channels itself, so that their peer credentials give its pid.
        reply: Sender<Outcome<MonitorHandle>>,
        /// For the command's tracer.
        events: Sender<TraceEvent>,
    },
    /// End every process.
    Terminate,
}

/// The reply to [`SpawnerRequest::Terminate`]: the processes are gone, or have been sent SIGKILL.
#[derive(Serialize, Deserialize)]
pub struct Terminated;

/// Whether `pid` is init, or a fork of it that has executed nothing. A job can imitate one, so no
/// guard may depend on this.
pub fn is_own_process(pid: i32) -> bool {
    let line = std::fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    line.strip_prefix(b"fence\0") == Some(INIT_ARGUMENT.to_bytes_with_nul())
}
