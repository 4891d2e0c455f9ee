//! What the supervisor and the jail's first process say to each other.

use std::ffi::OsString;
use std::os::fd::{AsFd, RawFd};

use anyhow::{Context, Result, bail};
use fence_sys::signal::Inheritance;
use fence_wire::channel::{self, Channel};
use serde::{Deserialize, Serialize};

use super::attributes::Attributes;
use super::landlock::Landlock;
use super::mounting::Mounting;
use super::trace::{TraceEvent, TraceSpec};

/// What the jail's first process is to do, once the mounts are made.
#[derive(Serialize, Deserialize)]
pub struct Assignment {
    pub restrictions: Restrictions,
    /// The one command of `fence run`. `None` under `fence start`, whose commands come later.
    pub command: Option<Spec>,
}

/// What every process of the job is confined with.
#[derive(Serialize, Deserialize)]
pub struct Restrictions {
    pub landlock: Landlock,
    pub mounting: Mounting,
}

impl Restrictions {
    pub(super) fn enforce(&self) -> Result<()> {
        (self.landlock.enforce()).context("cannot apply the Landlock rules")?;
        super::seccomp::enforce(self.mounting).context("cannot apply the seccomp filter")
    }
}

/// The command to run. The message carries its descriptors, followed by the pty if there is one.
#[derive(Serialize, Deserialize)]
pub struct Spec {
    /// Empty for `fence doctor`, whose job makes one DNS lookup instead.
    pub command: Vec<OsString>,
    /// `NAME=value` entries.
    pub environment: Vec<OsString>,
    /// Variables to add, with the command's own pid as their value.
    pub pid_variables: Vec<OsString>,
    pub umask: u32,
    pub signals: Inheritance,
    /// The number that each descriptor sent with this message gets in the command.
    pub descriptors: Vec<RawFd>,
    /// Whether the command is to lead its process group, as it would have without fence.
    pub leads_group: bool,
    pub pty: Option<PtySpec>,
    /// For `fence exec`. The command of `fence run` inherits all this from the jail's first process.
    pub attributes: Option<Attributes>,
}

/// The job's own terminal, used when it cannot share the caller's.
#[derive(Serialize, Deserialize)]
pub struct PtySpec {
    /// The path of the caller's terminal, on which the pty is mounted.
    pub path: Option<OsString>,
    /// The descriptors that refer to the caller's terminal, and are to be replaced by the pty.
    pub descriptors: Vec<RawFd>,
}

#[derive(Serialize, Deserialize)]
pub enum InitRequest {
    /// Give each command a seccomp listener, for this tracer and for the mount server if there is one.
    /// This comes before `Start`, with the socket for the tracer's events.
    Listen(Option<TraceSpec>),
    /// Run the command, with the terminal if `foreground`.
    Start {
        foreground: bool,
    },
    /// The supervisor got this signal.
    Signal(i32),
    /// Send this signal to the job's process group. It went to the caller's group, which the
    /// command's parent is not in.
    SignalGroup(i32),
    /// Send this signal to the caller's process group.
    SignalCaller(i32),
    Continue {
        foreground: bool,
    },
    /// The grace period is over.
    Kill,
}

#[derive(Serialize, Deserialize)]
pub enum InitEvent {
    /// The reply to [`InitRequest::Listen`].
    Listening(Result<(), String>),
    /// The command could not be executed, with this `errno`.
    CannotRun(i32),
    Stopped {
        signal: i32,
        has_terminal: bool,
    },
    /// Another process has continued the command.
    Continued,
    /// The job tried to use the terminal from the background.
    JobWantsTerminal,
    /// Another process in the caller's group tried to use the terminal while the job had it.
    CallerWantsTerminal,
    /// The job's pty sent this signal, which the caller's process group should get too.
    TerminalSignal(i32),
    Exited {
        wait_status: i32,
        has_terminal: bool,
        left_others: bool,
    },
}

/// What the first process of a started fence is asked, after [`InitRequest::Start`].
#[derive(Serialize, Deserialize)]
pub enum SpawnerRequest {
    /// Fork a monitor for one command. Sent with the socket on which the monitor is to answer.
    Spawn,
    /// End every process. The reply comes when they are gone, or the grace period is over.
    Terminate,
}

/// Has the jail's first process trace the commands, of which none has started yet, and serve their
/// mounts. After a failure they can still run untraced.
pub fn start_tracer(
    init: &Channel<InitRequest, InitEvent>,
    spec: TraceSpec,
) -> Result<Channel<(), TraceEvent>> {
    start_listener(init, Some(spec))
}

/// For commands that are not traced. After a failure they can still run, but not mount.
pub fn serve_mounts(init: &Channel<InitRequest, InitEvent>) -> Result<()> {
    start_listener(init, None).map(drop)
}

fn start_listener(
    init: &Channel<InitRequest, InitEvent>,
    spec: Option<TraceSpec>,
) -> Result<Channel<(), TraceEvent>> {
    let (events, far) = channel::pair()?;
    init.send_with(&InitRequest::Listen(spec), &[far.as_fd()])?;
    match init.receive()? {
        InitEvent::Listening(Ok(())) => Ok(events),
        InitEvent::Listening(Err(why)) => bail!(why),
        _ => bail!("the jail answered out of turn"),
    }
}
