//! Init's role under `fence start`: forks a monitor for each `fence exec`, and ends them all at
//! `fence stop`.

use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use fence_wire::channel::{Channel, Nothing, readable};
use fence_wire::child::Fork;
use fence_wire::jail::init::{SpawnerRequest, Terminated, is_own_process};
use fence_wire::outcome::{self, Outcome};
use nix::sys::signal::{Signal, kill};
use nix::sys::signalfd::SignalFd;
use rustix::process::{WaitOptions, kill_process, wait};

use crate::sandbox::inside::command::PausedCalls;
use crate::sandbox::inside::monitor::{self, Handlers};
use crate::sandbox::inside::processes::{self, EVERYONE};
use crate::sandbox::inside::signals;

/// How long processes get to exit after the SIGTERM of `fence stop`.
const GRACE: Duration = Duration::from_secs(2);

#[derive(PartialEq)]
enum Children {
    SomeLeft,
    NoneLeft,
}

/// Fails if a command could not be given a seccomp listener. A child tries it, since a filter cannot
/// be removed.
pub fn try_listener(calls: PausedCalls) -> Result<()> {
    let trial = Fork::named(c"fence-trial").start::<Nothing, Outcome>(|init| {
        outcome::report(&init, calls.install())?;
        Ok(())
    })?;
    trial.channel().receive()?.map_err(|why| anyhow!(why))
}

/// Returns only when the supervisor has gone. `handlers` are for each command's seccomp listener.
pub fn serve(
    supervisor: &Channel<Terminated, SpawnerRequest>,
    mut handlers: Option<Handlers>,
) -> Result<()> {
    let signals = signals::watch_all()?;
    loop {
        let [has_request, _] = readable([supervisor.as_fd(), signals.as_fd()], None);
        reap(&signals);
        if !has_request {
            continue;
        }
        match supervisor.receive()? {
            SpawnerRequest::Spawn { reply, events } => {
                // Only the child takes the handlers out, from its own copy of the variable.
                let forked = fence_sys::process::fork(|| {
                    let ran = monitor::run_for_exec(&reply, events, handlers.take());
                    i32::from(ran.is_err())
                });
                // A failure, as at the limit on processes, ends only that `fence exec`.
                if let Err(error) = forked {
                    let _ = reply.send(&Err(error.to_string()));
                }
            }
            SpawnerRequest::Terminate => {
                terminate(&signals);
                supervisor.send(&Terminated)?;
            }
        }
    }
}

fn terminate(signals: &SignalFd) {
    for signal in [Signal::SIGTERM, Signal::SIGCONT] {
        let _ = kill(EVERYONE, signal);
    }
    let deadline = Instant::now() + GRACE;
    while reap(signals) == Children::SomeLeft {
        let Some(time_left) = deadline.checked_duration_since(Instant::now()) else {
            return processes::kill_job();
        };
        readable([signals.as_fd()], Some(time_left));
    }
}

/// Reaps the children that have exited, and continues the monitors that have been stopped.
fn reap(signals: &SignalFd) -> Children {
    signals::discard_pending(signals);
    loop {
        match wait(WaitOptions::NOHANG | WaitOptions::UNTRACED) {
            // A stopped monitor would not end its command when `fence exec` is killed.
            Ok(Some((pid, status))) if status.stopped() && is_own_process(pid.as_raw_pid()) => {
                let _ = kill_process(pid, rustix::process::Signal::CONT);
            }
            Ok(Some(_)) => {}
            Ok(None) => return Children::SomeLeft,
            Err(_) => return Children::NoneLeft,
        }
    }
}
