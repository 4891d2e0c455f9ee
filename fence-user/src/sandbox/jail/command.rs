//! The process that becomes the command: confined first, and executed when the supervisor says so.

use std::ffi::{CString, OsString};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use anyhow::{Context, Result, anyhow};
use fence_sys::seccomp::Listener;
use fence_wire::channel::{self, Channel};
use nix::errno::Errno;
use nix::sys::stat::{Mode, umask};
use nix::unistd::{Pid, execvpe};
use serde::{Deserialize, Serialize};

use super::attributes::Attributes;
use super::listener::Paused;
use super::protocol::{Restrictions, Spec};

const NOT_EXECUTABLE: i32 = 126;
const NOT_FOUND: i32 = 127;
const NOT_STARTED: i32 = 125;

#[derive(Serialize, Deserialize)]
enum Order {
    Pause(Paused),
    Execute,
}

#[derive(Serialize, Deserialize)]
enum Progress {
    Confined,
    /// Sent with the seccomp listener.
    Pausing,
    Failed(String),
    CannotRun(i32),
}

/// A confined process that is waiting to execute the command.
pub struct Waiting {
    pub pid: Pid,
    channel: Channel<Order, Progress>,
}

/// `restrictions` is `None` if this process has them already.
pub fn prepare(
    spec: &Spec,
    restrictions: Option<&Restrictions>,
    descriptors: Vec<OwnedFd>,
) -> Result<Waiting> {
    let (channel, to_init) = channel::pair()?;
    let pid = fence_sys::process::fork(|| {
        // Move the channel above every descriptor number that the command will use.
        let free = spec
            .descriptors
            .iter()
            .max()
            .map_or(3, |highest| 3.max(highest + 1));
        let Ok(moved) = fence_sys::fd::copy(to_init.as_raw_fd(), free) else {
            return NOT_STARTED;
        };
        let to_init: Channel<Progress, Order> = std::os::unix::net::UnixStream::from(moved).into();
        let (progress, status) =
            match become_command(spec, restrictions, &descriptors, free, &to_init) {
                Ok(Errno::ENOENT) => (Progress::CannotRun(libc::ENOENT), NOT_FOUND),
                Ok(errno) => (Progress::CannotRun(errno as i32), NOT_EXECUTABLE),
                Err(error) => (Progress::Failed(format!("{error:#}")), NOT_STARTED),
            };
        let _ = to_init.send(&progress);
        status
    })?;
    let pid = Pid::from_raw(pid.as_raw_pid());
    drop(to_init);
    match channel
        .receive()
        .context("cannot pass the open files on: raise `ulimit -n`")?
    {
        Progress::Failed(why) => Err(anyhow!(why)),
        _ => Ok(Waiting { pid, channel }),
    }
}

impl Waiting {
    /// Has the process add a filter that pauses these calls.
    pub fn listen(&self, paused: Paused) -> Result<Listener> {
        self.channel.send(&Order::Pause(paused))?;
        match self.channel.receive_with()? {
            (Progress::Failed(why), _) => Err(anyhow!(why)),
            (_, mut passed) => Ok(passed.pop().context("no listener came")?.into()),
        }
    }

    /// Executes the command. Returns the `errno` if that failed.
    pub fn start(self) -> Result<Option<i32>> {
        self.channel.send(&Order::Execute)?;
        // The channel closes on exec.
        Ok(match self.channel.receive() {
            Ok(Progress::CannotRun(errno)) => Some(errno),
            _ => None,
        })
    }
}

/// Returns only on failure: `Ok(errno)` if the exec failed, `Err` if an earlier step did.
fn become_command(
    spec: &Spec,
    restrictions: Option<&Restrictions>,
    descriptors: &[OwnedFd],
    free: i32,
    to_init: &Channel<Progress, Order>,
) -> Result<Errno> {
    let strings = |list: &[OsString]| -> Result<Vec<_>, _> {
        list.iter()
            .map(|text| CString::new(text.as_bytes()))
            .collect()
    };
    let pid = OsString::from(std::process::id().to_string());
    let with_pid = |name: &OsString| [&**name, &pid].join("=".as_ref());
    let environment =
        (spec.environment.iter().cloned()).chain(spec.pid_variables.iter().map(with_pid));
    let (command, environment) = (
        strings(&spec.command)?,
        strings(&Vec::from_iter(environment))?,
    );
    // `execvpe` searches this process's own PATH.
    let path = spec
        .environment
        .iter()
        .find_map(|entry| entry.as_bytes().strip_prefix(b"PATH="));
    fence_sys::process::set_environment(
        path.map(|path| ("PATH".into(), OsString::from_vec(path.into()))),
    )?;
    umask(Mode::from_bits_truncate(spec.umask));
    restrictions.map(Restrictions::enforce).transpose()?;
    (spec.attributes.as_ref())
        .map(Attributes::enter_directory)
        .transpose()?;

    let moved = descriptors
        .iter()
        .map(|fd| fence_sys::fd::copy(fd.as_raw_fd(), free));
    for (fd, &number) in moved
        .collect::<Result<Vec<_>, _>>()?
        .iter()
        .zip(&spec.descriptors)
    {
        fence_sys::fd::place(fd, number)?;
    }
    to_init.send(&Progress::Confined)?;
    while let Order::Pause(paused) = to_init.receive()? {
        match paused.install() {
            Ok(listener) => to_init.send_with(&Progress::Pausing, &[listener.as_fd()])?,
            Err(error) => to_init.send(&Progress::Failed(format!("{error:#}")))?,
        }
    }
    spec.attributes.iter().for_each(Attributes::restore_limits);
    spec.signals.restore();
    let Some(program) = command.first() else {
        let failure = crate::net::dns::trial::through_fence().err();
        fence_sys::process::exit(
            failure.map_or(0, |error| error.raw_os_error().unwrap_or(libc::EPROTO)),
        );
    };
    let Err(errno) = execvpe(program, &command, &environment);
    Ok(errno)
}
