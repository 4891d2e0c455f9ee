//! The thread that takes a command's paused system calls. The kernel allows only one seccomp listener,
//! so the tracer and the mount server share it.

use std::sync::mpsc;

use anyhow::{Context, Result};
use fence_sys::seccomp::{Call, Listener};
use fence_wire::channel::Sender;
use fence_wire::jail::trace::TraceEvent;
use rustix::event::{PollFd, PollFlags, poll};

use crate::sandbox::inside::command::{PausedCalls, WaitingCommand};
use crate::sandbox::inside::mount_server::{self, MountServer};
use crate::sandbox::inside::tracer::Tracer;

/// Who takes the paused calls.
pub struct Handlers {
    pub tracer: Option<Tracer>,
    pub mount_server: Option<MountServer>,
}

impl Handlers {
    pub fn paused_calls(&self) -> PausedCalls {
        PausedCalls {
            traced: self.tracer.as_ref().map(|tracer| tracer.scope),
            mounts: self.mount_server.is_some(),
        }
    }

    /// Starts a thread, and then has `command` install the filter. In the other order, a failure to
    /// start the thread would leave the command with a filter that nothing answers. This process must
    /// not fork afterwards.
    pub(super) fn spawn(self, command: &WaitingCommand, events: Sender<TraceEvent>) -> Result<()> {
        let calls = self.paused_calls();
        let (to_thread, from_monitor) = mpsc::channel();
        let serve = move || {
            if let Ok(listener) = from_monitor.recv() {
                self.serve(&listener, &events);
            }
        };
        std::thread::Builder::new()
            .spawn(serve)
            .context("cannot start a thread")?;
        Ok(to_thread.send(command.pause_at(calls)?)?)
    }

    fn serve(mut self, listener: &Listener, events: &Sender<TraceEvent>) {
        loop {
            match listener.receive() {
                Ok(call) => self.handle(call, listener, events),
                Err(_) if has_no_process_left(listener) => return,
                // The thread that made the call was killed before the call was read.
                Err(_) => {}
            }
        }
    }

    fn handle(&mut self, call: Call, listener: &Listener, events: &Sender<TraceEvent>) {
        if let Some(server) = &self.mount_server
            && mount_server::PAUSED_CALLS.contains(&call.number)
        {
            return server.submit(call, listener);
        }
        // Report first, so that the event is on its way before the job can end.
        if let Some(tracer) = &mut self.tracer
            && let Some(event) = tracer.examine(&call)
        {
            let _ = events.send(&event);
        }
        let _ = listener.resume(call);
    }
}

fn has_no_process_left(listener: &Listener) -> bool {
    let mut polled = [PollFd::new(listener, PollFlags::IN)];
    poll(&mut polled, None).is_ok() && polled[0].revents().contains(PollFlags::HUP)
}
