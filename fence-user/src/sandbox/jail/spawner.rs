//! The first process of a started fence: forks a monitor for each `fence exec`.
//!
//! It confines itself once, and every command inherits that. Commands in Landlock domains of their own
//! could neither signal each other nor use each other's Unix sockets.

use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use fence_wire::channel::{self, Channel, readable};
use fence_wire::mount_plan::Outcome;
use nix::sys::signal::{Signal, kill};
use nix::sys::signalfd::SignalFd;
use rustix::process::{WaitOptions, kill_process, setsid, wait};

use super::children::{self, EVERYONE};
use super::listener::{Handlers, Paused};
use super::monitor::{self, Monitor};
use super::own_process::is_own_process;
use super::protocol::{InitRequest, Restrictions, SpawnerRequest, Spec};
use super::signals::all_signals;

/// How long processes get to exit after the SIGTERM of `fence stop`.
const GRACE: Duration = Duration::from_secs(2);

pub fn prepare(restrictions: &Restrictions) -> Result<()> {
    // A signal to the process group of `fence start` must not end the fence.
    setsid()?;
    restrictions.enforce()
}

/// Fails if a command could not be given a listener.
pub fn try_listener(paused: Paused) -> Result<()> {
    let (near, far) = channel::pair::<(), Outcome>()?;
    let trial = || monitor::report(&far, paused.install()).is_err().into();
    fence_sys::process::fork(trial)?;
    drop(far);
    near.receive()?.map_err(|why| anyhow!(why))
}

pub fn serve(
    supervisor: &Channel<(), SpawnerRequest>,
    mut handlers: Option<Handlers>,
) -> Result<()> {
    let signals = all_signals()?;
    loop {
        let [has_request, _] = readable([supervisor.as_fd(), signals.as_fd()], None);
        reap(&signals);
        match has_request.then(|| supervisor.receive_with()).transpose()? {
            Some((SpawnerRequest::Spawn, mut sockets)) => {
                let socket = UnixStream::from(sockets.pop().context("no socket came")?);
                let child = || run_monitor(&socket, handlers.take()).is_err().into();
                // A failure, as at the limit on processes, ends only that `fence exec`.
                let forked = fence_sys::process::fork(child).map_err(anyhow::Error::from);
                if forked.is_err() {
                    let _ = monitor::report(&Channel::<_, ()>::from(socket), forked);
                }
            }
            Some((SpawnerRequest::Terminate, _)) => {
                terminate(&signals);
                supervisor.send(&())?;
            }
            None => {}
        }
    }
}

/// Collects the children that have exited. Returns whether any is left.
fn reap(signals: &SignalFd) -> bool {
    while let Ok(Some(_)) = signals.read_signal() {}
    loop {
        match wait(WaitOptions::NOHANG | WaitOptions::UNTRACED) {
            // A stopped monitor would not end its command when `fence exec` is killed.
            Ok(Some((pid, status))) if status.stopped() && is_own_process(pid.as_raw_pid()) => {
                let _ = kill_process(pid, rustix::process::Signal::CONT);
            }
            Ok(Some(_)) => {}
            Ok(None) => return true,
            Err(_) => return false,
        }
    }
}

fn terminate(signals: &SignalFd) {
    for signal in [Signal::SIGTERM, Signal::SIGCONT] {
        let _ = kill(EVERYONE, signal);
    }
    let deadline = Instant::now() + GRACE;
    while reap(signals) {
        let Some(left) = deadline.checked_duration_since(Instant::now()) else {
            return children::kill_commands();
        };
        readable([signals.as_fd()], Some(left));
    }
}

/// Sends the supervisor a socket for `fence exec`, and runs the command that comes on it.
fn run_monitor(supervisor: &UnixStream, handlers: Option<Handlers>) -> Result<()> {
    let mut kept = vec![supervisor.as_raw_fd()];
    let server = handlers.as_ref().and_then(|all| all.mounts.as_ref());
    kept.extend(server.map(AsRawFd::as_raw_fd));
    fence_sys::fd::close_others(&kept);
    nix::sys::prctl::set_child_subreaper(true)?;
    // Made here, so that the supervisor can read this process's pid from it.
    let (setup, far) = channel::pair::<Outcome, Spec>()?;
    Channel::<Outcome, ()>::from(supervisor.try_clone()?).send_with(&Ok(()), &[far.as_fd()])?;
    drop(far);

    let (spec, descriptors) = setup.receive_with()?;
    let caller = Channel::from(setup.stream().try_clone()?);
    let is_listening = handlers.is_some();
    let prepared = Monitor::prepare(&caller, &spec, None, descriptors).and_then(|monitor| {
        let listen = |handlers| monitor.listen(handlers, supervisor.try_clone()?.into());
        handlers.map(listen).transpose().map(|_| monitor)
    });
    let ran = monitor::report(&setup, prepared).and_then(|monitor| match caller.receive()? {
        InitRequest::Start { foreground } => monitor.run(foreground),
        _ => Err(anyhow!("the caller spoke out of turn")),
    });
    match ran {
        Err(_) => children::end_all(),
        // What the command has left running still needs the listener.
        Ok(()) if is_listening => while wait(WaitOptions::empty()).is_ok() {},
        Ok(()) => {}
    }
    ran
}
