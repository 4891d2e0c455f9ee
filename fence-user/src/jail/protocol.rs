//! What the supervisor and the jail's first process say to each other.

use std::ffi::OsString;
use std::os::fd::{AsFd, RawFd};

use anyhow::{Result, bail};
use fence_helper::channel::{self, Channel};
use serde::{Deserialize, Serialize};

use super::landlock::Landlock;
use super::trace::{TraceEvent, TraceSpec};
use fence_sys::signal::Inheritance;

/// The command to run. The message carries its descriptors, followed by the pty if there is one.
#[derive(Serialize, Deserialize)]
pub struct Spec {
    pub landlock: Landlock,
    /// Whether the job may mount, in namespaces of its own.
    pub nested: bool,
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
    /// Start the tracer. This comes before `Start`, with the socket for the tracer's events.
    Trace(TraceSpec),
    /// Run the command, with the terminal if `foreground`.
    Start {
        foreground: bool,
    },
    /// The supervisor got this signal.
    Signal(i32),
    /// Send this signal to the job's process group. It came from the caller's terminal, which
    /// cannot signal a job on its own pty.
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
    /// The reply to [`InitRequest::Trace`].
    Tracing(Result<(), String>),
    /// The command could not be executed, with this `errno`.
    CannotRun(i32),
    Stopped {
        signal: i32,
        has_terminal: bool,
    },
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

/// Has the jail's first process trace the command, which has not started yet. After a failure the
/// command can still run untraced.
pub fn start_tracer(
    init: &Channel<InitRequest, InitEvent>,
    spec: TraceSpec,
) -> Result<Channel<(), TraceEvent>> {
    let (events, far) = channel::pair()?;
    init.send_with(&InitRequest::Trace(spec), &[far.as_fd()])?;
    match init.receive()? {
        InitEvent::Tracing(Ok(())) => Ok(events),
        InitEvent::Tracing(Err(why)) => bail!(why),
        _ => bail!("the jail answered out of turn"),
    }
}
