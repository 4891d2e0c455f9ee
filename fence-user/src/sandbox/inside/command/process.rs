//! Forks the command's process, and takes it step by step to its exec.

use std::ffi::{CString, OsStr, OsString};
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;

use anyhow::{Context, Result, anyhow};
use fence_sys::seccomp::Listener;
use fence_wire::channel::{self, Channel, Fd, Sender};
use fence_wire::jail::monitor::{Command, NumberedFd, Program};
use fence_wire::jail::restrictions::Restrictions;
use fence_wire::outcome::{self, Outcome};
use nix::errno::Errno;
use nix::sys::stat::{Mode, umask};
use nix::unistd::{Pid, execvpe};
use serde::{Deserialize, Serialize};

use super::paused_calls::PausedCalls;
use super::{attributes, trial_lookup};
use crate::sandbox::inside::confinement;

const NOT_STARTED: i32 = 125;
const NOT_EXECUTABLE: i32 = 126;
const NOT_FOUND: i32 = 127;

/// The monitor's handle to a confined process that is waiting to execute the command.
pub struct WaitingCommand {
    pub pid: Pid,
    /// The process sends one message on it, which says whether it could confine itself.
    channel: Channel<Order, Outcome>,
}

#[derive(Serialize, Deserialize)]
enum Order {
    PauseAt {
        calls: PausedCalls,
        listener: Sender<Outcome<Fd>>,
    },
    /// A successful exec closes `errno` without a message.
    Execute { errno: Sender<i32> },
}

/// The arguments of `execvpe`.
struct Exec {
    arguments: Vec<CString>,
    environment: Vec<CString>,
}

impl WaitingCommand {
    /// `restrictions` is `None` if this process has them already.
    pub fn fork(command: &Command, restrictions: Option<&Restrictions>) -> Result<Self> {
        let (channel, to_monitor) = channel::pair()?;
        let pid = fence_sys::process::fork(move || {
            become_command(command, restrictions, &to_monitor).unwrap_or(NOT_STARTED)
        })?;
        let confined: Outcome = channel
            .receive()
            .context("cannot pass the open files on: raise `ulimit -n`")?;
        confined.map_err(|why| anyhow!(why))?;
        Ok(Self {
            pid: Pid::from_raw(pid.as_raw_pid()),
            channel,
        })
    }

    /// Has the process add a filter that pauses `calls`.
    pub fn pause_at(&self, calls: PausedCalls) -> Result<Listener> {
        let (listener, reply) = channel::one_way()?;
        self.channel.send(&Order::PauseAt { calls, listener })?;
        let Fd(listener) = reply.receive()?.map_err(|why| anyhow!(why))?;
        Ok(listener.into())
    }

    /// Executes the command. Returns the `errno` if that failed.
    pub fn execute(self) -> Result<Option<i32>> {
        let (errno, failure) = channel::one_way()?;
        self.channel.send(&Order::Execute { errno })?;
        Ok(failure.receive().ok())
    }
}

/// The whole life of the process. Returns its exit status, unless it executes the command.
fn become_command(
    command: &Command,
    restrictions: Option<&Restrictions>,
    monitor: &Channel<Outcome, Order>,
) -> Result<i32> {
    // Move the channel out of the way of the command's own descriptors.
    let moved = fence_sys::fd::copy(monitor.as_raw_fd(), first_unused(&command.descriptors))?;
    let monitor = Channel::<Outcome, Order>::from(UnixStream::from(moved));
    let exec = outcome::report(&monitor, set_up(command, restrictions))?;
    let report_errno = wait_for_order_to_execute(&monitor)?;

    if let Some(attributes) = &command.attributes {
        attributes::restore_limits(attributes);
    }
    command.signals.restore();
    if let Program::TrialLookup(server) = command.program {
        return Ok(trial_lookup::run(server));
    }
    let program = exec.arguments.first().context("the command is empty")?;
    let Err(errno) = execvpe(program, &exec.arguments, &exec.environment);
    let _ = report_errno.send(&(errno as i32));
    Ok(match errno {
        Errno::ENOENT => NOT_FOUND,
        _ => NOT_EXECUTABLE,
    })
}

/// Does all that can fail before the exec.
fn set_up(command: &Command, restrictions: Option<&Restrictions>) -> Result<Exec> {
    let exec = Exec::of(command)?;
    // `execvpe` searches this process's own PATH.
    let mut entries = command.environment.iter();
    let path = entries.find_map(|entry| entry.as_bytes().strip_prefix(b"PATH="));
    let variable = path.map(|path| ("PATH".into(), OsStr::from_bytes(path).into()));
    fence_sys::process::set_environment(variable)?;
    umask(Mode::from_bits_truncate(command.umask));
    if let Some(restrictions) = restrictions {
        confinement::enforce(restrictions)?;
    }
    if let Some(attributes) = &command.attributes {
        attributes::enter_directory(attributes)?;
    }
    let files = command
        .descriptors
        .iter()
        .map(|file| (file.number, file.fd.as_fd()));
    fence_sys::fd::renumber(&Vec::from_iter(files))?;
    Ok(exec)
}

/// The lowest number above the standard streams and all of `descriptors`.
fn first_unused(descriptors: &[NumberedFd]) -> RawFd {
    let numbers = descriptors.iter().map(|descriptor| descriptor.number);
    numbers.fold(libc::STDERR_FILENO, RawFd::max) + 1
}

/// Returns where to report a failed exec.
fn wait_for_order_to_execute(monitor: &Channel<Outcome, Order>) -> Result<Sender<i32>> {
    loop {
        match monitor.receive()? {
            Order::PauseAt { calls, listener } => {
                let installed = calls.install().and_then(|it| Ok(Fd::copy_of(it)?));
                listener.send(&outcome::of(installed))?;
            }
            Order::Execute { errno } => return Ok(errno),
        }
    }
}

impl Exec {
    fn of(command: &Command) -> Result<Self> {
        let arguments = match &command.program {
            Program::Execute(words) => c_strings(words)?,
            Program::TrialLookup(_) => Vec::new(),
        };
        let mut environment = c_strings(&command.environment)?;
        for name in &command.pid_variables {
            let value = format!("={}", std::process::id());
            environment.push(CString::new([name.as_bytes(), value.as_bytes()].concat())?);
        }
        Ok(Self {
            arguments,
            environment,
        })
    }
}

fn c_strings(texts: &[OsString]) -> Result<Vec<CString>> {
    let convert = |text: &OsString| Ok(CString::new(text.as_bytes())?);
    texts.iter().map(convert).collect()
}
