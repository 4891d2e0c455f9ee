//! Tells a signal to the caller's whole process group from one to `fence exec` alone.
//!
//! The kernel does not say which it was. So a child waits in the same group with every signal blocked,
//! and is asked whether it has the signal too. If `fence exec` is killed, the child restores the terminal.

use std::os::fd::{AsFd, AsRawFd};
use std::time::Duration;

use anyhow::Result;
use fence_wire::channel::{self, Channel, readable};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use rustix::process::{self, Pid, WaitOptions};

use crate::terminal::SavedModes;

/// The child answers at once, unless something has stopped it.
const TIMEOUT: Duration = Duration::from_secs(1);

pub struct GroupProbe {
    pid: Pid,
    /// `None` dismisses the child.
    channel: Channel<Option<i32>, bool>,
}

impl GroupProbe {
    /// Call it with the signals of interest blocked.
    pub fn fork() -> Result<Self> {
        let (channel, far) = channel::pair()?;
        let modes = SavedModes::read();
        let pid = fence_sys::process::fork(|| {
            let is_orphaned = serve(&far).is_err();
            modes
                .filter(|_| is_orphaned)
                .and_then(|modes| modes.restore());
            is_orphaned.into()
        })?;
        Ok(Self { pid, channel })
    }

    pub fn has_received(&self, signal: Signal) -> bool {
        if self.channel.send(&Some(signal as i32)).is_err() {
            return false;
        }
        while readable([self.channel.as_fd()], Some(TIMEOUT)) == [false] {
            let _ = process::kill_process(self.pid, process::Signal::CONT);
        }
        self.channel.receive().unwrap_or(false)
    }

    /// Has the child start to exit, so that dropping this need not wait for it.
    pub fn dismiss(&self) {
        let _ = self.channel.send(&None);
    }
}

impl Drop for GroupProbe {
    fn drop(&mut self) {
        let _ = process::kill_process(self.pid, process::Signal::KILL);
        let _ = process::waitpid(Some(self.pid), WaitOptions::empty());
    }
}

fn serve(parent: &Channel<bool, Option<i32>>) -> Result<()> {
    fence_sys::signal::block_all();
    fence_sys::fd::close_others(&[parent.as_raw_fd()]);
    fence_sys::fd::release_standard_streams()?;
    while let Some(number) = parent.receive()? {
        let signal = Signal::try_from(number)?;
        let pending = SignalFd::with_flags(&SigSet::from(signal), SfdFlags::SFD_NONBLOCK)?;
        parent.send(&pending.read_signal()?.is_some())?;
    }
    Ok(())
}
