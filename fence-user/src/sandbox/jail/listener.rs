//! A command's seccomp listener. The kernel allows only one, so the tracer and the mount server share it.

use std::collections::BTreeMap;
use std::io;
use std::sync::mpsc;

use anyhow::{Context, Result};
use fence_sys::seccomp::{Call, Listener};
use fence_wire::channel::Channel;
use rustix::event::{PollFd, PollFlags, poll};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
use serde::{Deserialize, Serialize};

use super::mount_server::{self, MountServer};
use super::trace::{self, Scope, TraceEvent, Tracer};

/// Which of a command's calls are paused.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Paused {
    traced: Option<Scope>,
    mounts: bool,
}

/// Who takes the paused calls.
pub struct Handlers {
    pub tracer: Option<Tracer>,
    pub mounts: Option<MountServer>,
}

impl Handlers {
    pub fn paused(&self) -> Paused {
        Paused {
            traced: self.tracer.as_ref().map(|tracer| tracer.scope),
            mounts: self.mounts.is_some(),
        }
    }

    /// Starts a thread, and then gets its listener from `listen`. In the other order, a failure to start
    /// it would leave the command with a filter that nothing answers. This process must not fork afterwards.
    pub fn spawn(
        mut self,
        listen: impl FnOnce(Paused) -> Result<Listener>,
        supervisor: Channel<TraceEvent, ()>,
    ) -> Result<()> {
        let paused = self.paused();
        let (to_thread, listener) = mpsc::channel::<Listener>();
        let serve = move || {
            let Ok(listener) = listener.recv() else {
                return;
            };
            loop {
                match listener.receive() {
                    Ok(call) => self.handle(call, &listener, &supervisor),
                    Err(_) if has_no_callers_left(&listener) => return,
                    Err(_) => {}
                }
            }
        };
        std::thread::Builder::new()
            .spawn(serve)
            .context("cannot start a thread")?;
        Ok(to_thread.send(listen(paused)?)?)
    }

    fn handle(&mut self, call: Call, listener: &Listener, supervisor: &Channel<TraceEvent, ()>) {
        if let Some(server) = &self.mounts
            && mount_server::PAUSED_CALLS.contains(&call.number)
        {
            return server.submit(call, listener);
        }
        // Report first, so that the event is on its way before the job can end.
        if let Some(tracer) = &mut self.tracer
            && let Some(event) = tracer.examine(&call)
        {
            let _ = supervisor.send(&event);
        }
        let _ = listener.resume(call);
    }
}

impl Paused {
    /// Makes this process and its descendants pause at these calls.
    pub fn install(self) -> Result<Listener> {
        const PLACEHOLDER: u32 = libc::SECCOMP_RET_TRACE;
        let mut rules = match self.traced {
            Some(scope) => trace::filter_rules(scope)?,
            None => BTreeMap::new(),
        };
        if self.mounts {
            rules.extend(mount_server::PAUSED_CALLS.map(|call| (call, Vec::new())));
        }
        let program: BpfProgram = SeccompFilter::new(
            rules,
            SeccompAction::Allow,
            SeccompAction::Trace(0),
            std::env::consts::ARCH.try_into()?,
        )?
        .try_into()?;
        // seccompiler has no action for a listener, and it kills a process that makes a 32-bit call.
        let instruction = |step: &seccompiler::sock_filter| libc::sock_filter {
            code: step.code,
            jt: step.jt,
            jf: step.jf,
            k: match (u32::from(step.code), step.k) {
                (libc::BPF_RET, PLACEHOLDER) => libc::SECCOMP_RET_USER_NOTIF,
                (libc::BPF_RET, _) => libc::SECCOMP_RET_ALLOW,
                (_, other) => other,
            },
        };
        Listener::install(&Vec::from_iter(program.iter().map(instruction))).map_err(|error| {
            match error.kind() {
                io::ErrorKind::ResourceBusy => anyhow::anyhow!(
                    "what fence runs in, such as a container, already has the one seccomp listener that the kernel allows"
                ),
                _ => anyhow::Error::new(error).context("cannot add a seccomp listener"),
            }
        })
    }
}

fn has_no_callers_left(listener: &Listener) -> bool {
    let mut polled = [PollFd::new(listener, PollFlags::IN)];
    poll(&mut polled, None).is_ok() && polled[0].revents().contains(PollFlags::HUP)
}
