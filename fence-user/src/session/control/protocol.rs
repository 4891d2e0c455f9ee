//! The messages of the control socket.

use std::ffi::OsString;
use std::fmt::Display;
use std::time::Duration;

use fence_core::receipt::{Exit, Mode, Receipt};
use fence_wire::RunId;
use fence_wire::jail::monitor::MonitorHandle;
use nix::unistd::Uid;
use serde::{Deserialize, Serialize};

use crate::record::{Finished, Message};

/// The socket's name is this prefix followed by the run's id.
pub const PREFIX: &str = "fence/run/";
/// A started fence has further sockets, under its id and its name, for the user who started it.
pub fn entrance(starter: Uid, id_or_name: impl Display) -> String {
    format!("fence/start/{starter}/{id_or_name}")
}

/// Limits the wait for a peer that never answers, such as a stopped run.
pub const TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Serialize, Deserialize)]
pub enum Request {
    Describe,
    /// Read the policy files again, and report what would change.
    Reread,
    /// Apply exactly the policy that was last read on this connection.
    Apply,
    /// Fail as `Grant` would, but change nothing.
    CheckGrants(Vec<String>),
    /// Allow these rules for the rest of the run.
    Grant(Vec<String>),
    /// End a started fence.
    Stop,
    /// The receipt so far.
    Receipt,
}

/// What the entrance of a started fence is asked.
#[derive(Serialize, Deserialize)]
pub enum ExecRequest {
    Identify,
    /// Make ready for this command, whose caller has this environment.
    Begin {
        command: Vec<OsString>,
        environment: Vec<(OsString, OsString)>,
    },
    /// The command has ended.
    End(Exit),
}

#[derive(Serialize, Deserialize)]
pub enum ExecReply {
    Id(RunId),
    /// What to execute, and the monitor in the jail that will.
    Begun {
        command: Vec<OsString>,
        environment: Vec<(OsString, OsString)>,
        mode: Mode,
        monitor: MonitorHandle,
    },
    /// For the caller's standard error.
    Message(Message),
    /// The record has all that the command did.
    Recorded,
    Failed(String),
}

/// The result of `fence stop`.
#[derive(Serialize, Deserialize)]
pub struct Stopped {
    pub finished: Finished,
    /// Whether `--fail-on-deny` applies.
    pub denied: bool,
    /// The flags that `fence start` was given.
    pub fail_on_deny: bool,
    pub quiet: bool,
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    Run(Description),
    Changes {
        widened: Vec<String>,
        narrowed: Vec<String>,
        warnings: Vec<String>,
    },
    Applied,
    /// With warnings.
    Grantable(Vec<String>),
    Stopped(Box<Stopped>),
    Failed(String),
    Receipt(Box<Receipt>),
}

/// What `fence ps` shows of a run.
#[derive(Clone, Serialize, Deserialize)]
pub struct Description {
    pub audit: bool,
    pub attached: bool,
    /// The command, or the cgroup that it is attached to.
    pub subject: String,
}
