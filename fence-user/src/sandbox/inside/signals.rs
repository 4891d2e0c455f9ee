//! Reads signals from a descriptor. fence's own processes in the jail keep every signal blocked.

use nix::sys::signal::SigSet;
use nix::sys::signalfd::{SfdFlags, SignalFd};

/// Reading it never blocks.
pub fn watch_all() -> nix::Result<SignalFd> {
    let flags = SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK;
    SignalFd::with_flags(&SigSet::all(), flags)
}

pub fn discard_pending(signals: &SignalFd) {
    while let Ok(Some(_)) = signals.read_signal() {}
}
