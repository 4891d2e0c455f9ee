//! The messages between a run and its clients.
//!
//! A connection carries one type of reply: the run's answer to the first request, where the client
//! can check who sent it. Every later request carries the channel for its own answer.

use std::ffi::OsString;
use std::fmt::Display;
use std::time::Duration;

use fence_core::credentials::Variables;
use fence_core::receipt::{Exit, Finished, Mode, Receipt};
use fence_core::warning::Warning;
use fence_wire::channel::{Channel, Sender};
use fence_wire::jail::monitor::MonitorHandle;
use fence_wire::outcome::Outcome;
use nix::unistd::Uid;
use serde::{Deserialize, Serialize};

use crate::record::Message;

/// The control socket's name is this prefix followed by the run's id.
pub const PREFIX: &str = "fence/run/";
/// Limits the wait for a peer that never answers, such as a stopped run.
pub const TIMEOUT: Duration = Duration::from_secs(5);

/// A started fence, and a run with a name, have further sockets, under its id and its name, for the user who started it.
pub fn entrance(starter: Uid, id_or_name: impl Display) -> String {
    format!("fence/start/{starter}/{id_or_name}")
}

pub type Answer<T> = Sender<Outcome<T>>;

/// What the control socket is asked.
#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Answered on the connection, with a [`Description`].
    Describe,
    /// The receipt so far.
    Receipt(Answer<Receipt>),
    /// Read the policy files again, and report what would change.
    Reread(Answer<Preview>),
    /// Apply exactly the policy that was last read on this connection.
    Apply(Answer<()>),
    /// Fail as `Grant` would, but change nothing. The answer has warnings.
    CheckGrants(Vec<String>, Answer<Vec<String>>),
    /// Allow these rules for the rest of the run.
    Grant(Vec<String>, Answer<()>),
    /// End a run that has a job.
    Stop(Answer<Stopped>),
    /// End an attachment, and lift its fence.
    Detach(Answer<()>),
}

/// What a client needs to know of a run before it asks for anything.
#[derive(Clone, Serialize, Deserialize)]
pub struct Description {
    pub kind: RunKind,
    pub name: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum RunKind {
    /// Of `fence run` or `fence start`.
    Job,
    Attachment,
}

/// What a reload would change.
#[derive(Serialize, Deserialize)]
pub struct Preview {
    pub widened: Vec<String>,
    pub narrowed: Vec<String>,
    pub warnings: Vec<Warning>,
}

/// The result of `fence stop`.
#[derive(Serialize, Deserialize)]
pub struct Stopped {
    pub finished: Finished,
    /// The flags that the run was given.
    pub fail_on_deny: bool,
    pub quiet: bool,
}

/// What the entrance of a started fence is asked.
#[derive(Serialize, Deserialize)]
pub enum ExecRequest {
    /// Answered on the connection, with the run's id.
    Identify,
    /// Make ready for a command.
    Begin(Invocation, Answer<Begun>),
}

#[derive(Serialize, Deserialize)]
pub struct Invocation {
    pub command: Vec<OsString>,
    pub environment: Variables,
}

/// A command that the run has recorded as started.
#[derive(Serialize, Deserialize)]
pub struct Begun {
    /// What to execute in place of what was asked for.
    pub invocation: Invocation,
    pub mode: Mode,
    /// The process in the jail that will execute it.
    pub monitor: MonitorHandle,
    /// Brings lines for standard error, and takes the command's status. The run closes it once the
    /// record has all that the command did.
    pub progress: Channel<Exit, Message>,
}
