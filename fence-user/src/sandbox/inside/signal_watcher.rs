//! The signal watcher: a child of the monitor that reports the signals which the terminal sends to the
//! job's process group, such as Ctrl-C. The monitor cannot see them, since it is in another group.

use std::os::fd::{AsFd, BorrowedFd};

use anyhow::Result;
use fence_wire::channel::{Channel, readable};
use fence_wire::child::{Child, Fork};
use nix::sys::signal::Signal;
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use super::signals;

/// The monitor's handle to the process. Dropping it kills the process.
pub struct SignalWatcher(Child<Finish, i32>);

/// Report the signals that are pending, and exit.
#[derive(Serialize, Deserialize)]
struct Finish;

impl SignalWatcher {
    /// The caller moves the process into the job's group.
    pub fn start() -> Result<Self> {
        let child = Fork::named(c"fence-watcher").start(|monitor| watch(&monitor))?;
        Ok(Self(child))
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.0.pid().as_raw_pid())
    }

    /// Waits for the next report. `None` once the process has exited.
    pub fn next_signal(&self) -> Option<Signal> {
        let number = self.0.channel().receive().ok()?;
        Signal::try_from(number).ok()
    }

    /// Has the process send its last reports and exit.
    pub fn finish(&self) {
        let _ = self.0.channel().send(&Finish);
    }
}

impl AsFd for SignalWatcher {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.channel().as_fd()
    }
}

impl Drop for SignalWatcher {
    fn drop(&mut self) {
        // Otherwise a job that keeps stopping its own group could keep the monitor waiting.
        self.0.signal(rustix::process::Signal::KILL);
    }
}

fn watch(monitor: &Channel<i32, Finish>) -> Result<()> {
    let signals = signals::watch_all()?;
    loop {
        let [should_finish, _] = readable([monitor.as_fd(), signals.as_fd()], None);
        while let Some(info) = signals.read_signal()? {
            let is_from_terminal = info.ssi_code == libc::SI_KERNEL;
            if is_from_terminal {
                monitor.send(&(info.ssi_signo as i32))?;
            }
        }
        if should_finish {
            return Ok(());
        }
    }
}
