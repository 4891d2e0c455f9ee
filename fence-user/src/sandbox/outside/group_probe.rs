//! The group probe: a child of `fence exec` that tells a signal to the whole process group from one to
//! `fence exec` alone.
//!
//! The kernel does not say which it was. So the probe waits in the same group with every signal blocked,
//! and is asked whether it has the signal too. If `fence exec` is killed, the probe restores the terminal.

use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::Result;
use fence_wire::channel::{Channel, readable};
use fence_wire::child::{Child, Fork};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use serde::{Deserialize, Serialize};

use crate::terminal::SavedModes;

/// The probe answers at once, unless something has stopped it.
const TIMEOUT: Duration = Duration::from_secs(1);

pub struct GroupProbe(Child<Request, bool>);

#[derive(Serialize, Deserialize)]
enum Request {
    HasReceived(i32),
    /// Exit, and leave the terminal as it is.
    Dismiss,
}

impl GroupProbe {
    /// Call it with the signals of interest blocked.
    pub fn fork() -> Result<Self> {
        let modes = SavedModes::read();
        let probe = Fork::named(c"fence-probe").start(|parent| {
            let served = serve(&parent);
            if served.is_err()
                && let Some(modes) = modes
            {
                modes.restore();
            }
            served
        })?;
        Ok(Self(probe))
    }

    pub fn has_received(&self, signal: Signal) -> bool {
        let probe = self.0.channel();
        if probe.send(&Request::HasReceived(signal as i32)).is_err() {
            return false;
        }
        while readable([probe.as_fd()], Some(TIMEOUT)) == [false] {
            self.0.signal(rustix::process::Signal::CONT);
        }
        probe.receive().unwrap_or(false)
    }

    /// Has the probe start to exit, so that dropping this need not wait for it.
    pub fn dismiss(&self) {
        let _ = self.0.channel().send(&Request::Dismiss);
    }
}

impl Drop for GroupProbe {
    fn drop(&mut self) {
        self.dismiss();
    }
}

/// Fails if `fence exec` is gone without having dismissed the probe.
fn serve(parent: &Channel<bool, Request>) -> Result<()> {
    while let Request::HasReceived(number) = parent.receive()? {
        let signal = Signal::try_from(number)?;
        let pending = SignalFd::with_flags(&SigSet::from(signal), SfdFlags::SFD_NONBLOCK)?;
        parent.send(&pending.read_signal()?.is_some())?;
    }
    Ok(())
}
