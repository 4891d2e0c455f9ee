//! The whole life of a monitor that init has forked for one `fence exec`.

use std::os::fd::AsRawFd;

use anyhow::Result;
use fence_wire::channel::Sender;
use fence_wire::jail::monitor::{self, MonitorHandle};
use fence_wire::jail::trace::TraceEvent;
use fence_wire::outcome::Outcome;
use rustix::process::{WaitOptions, wait};

use super::lifecycle::Monitor;
use super::listener::Handlers;
use crate::sandbox::inside::processes;

/// Sends the supervisor the channels for `fence exec`, and runs the command that comes on them.
pub fn run_for_exec(
    supervisor: &Sender<Outcome<MonitorHandle>>,
    events: Sender<TraceEvent>,
    handlers: Option<Handlers>,
) -> Result<()> {
    // First, so that the rest is done while the channels travel to `fence exec`.
    let (handle, channels) = monitor::channels()?;
    supervisor.send(&Ok(handle))?;

    let mut kept = vec![
        supervisor.as_raw_fd(),
        events.as_raw_fd(),
        channels.command.as_raw_fd(),
        channels.start.as_raw_fd(),
        channels.control.as_raw_fd(),
    ];
    if let Some(handlers) = &handlers
        && let Some(mount_server) = &handlers.mount_server
    {
        kept.push(mount_server.as_raw_fd());
    }
    fence_sys::fd::keep_only(&kept)?;
    nix::sys::prctl::set_child_subreaper(true)?;

    let has_listener = handlers.is_some();
    let ran = Monitor::of_exec(channels, handlers, events).and_then(Monitor::run);
    if ran.is_err() {
        processes::end_descendants();
    } else if has_listener {
        // What the command has left running still needs this process to answer its paused calls.
        while wait(WaitOptions::empty()).is_ok() {}
    }
    ran
}
