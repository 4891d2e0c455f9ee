//! Examines each paused call, and says whether it will be refused.

use std::ffi::OsString;
use std::path::Path;

use fence_sys::seccomp::Call;
use fence_wire::jail::trace::{Attempt, Refusal, Scope, TraceEvent, TraceSpec};

use super::calls::{self, Effect, Meaning, WRITE_FLAGS};
use super::sockets::Sockets;
use super::writes;
use crate::sandbox::inside::calling_thread::{CallingThread, PathArgument, UnixAddress};

pub struct Tracer {
    pub scope: Scope,
    sockets: Option<Sockets>,
    unrenamable: Vec<OsString>,
}

impl Tracer {
    /// Call it before any command starts.
    pub fn new(spec: TraceSpec) -> Self {
        Self {
            scope: spec.scope,
            sockets: spec.sockets.map(Sockets::new),
            unrenamable: spec.unrenamable,
        }
    }

    pub fn examine(&mut self, call: &Call) -> Option<TraceEvent> {
        let thread = &CallingThread(call);
        let write = |effect, path| self.examine_write(thread, &thread.path(path)?, effect);
        match calls::meaning(call.number)? {
            Meaning::Open { path, flags } => {
                write(Effect::Open(thread.argument(flags) as i32), path)
            }
            Meaning::OpenHow => {
                // The flags are the first field of the `open_how` in argument 2.
                let flags = thread.memory(2, size_of::<u64>())?;
                let flags = u64::from_ne_bytes(flags.try_into().ok()?) as i32;
                if WRITE_FLAGS.iter().all(|flag| flags & flag == 0) {
                    return None;
                }
                write(Effect::Open(flags), PathArgument::At(0))
            }
            Meaning::Write(paths) => paths.iter().find_map(|&(effect, path)| write(effect, path)),
            Meaning::Bind => match thread.unix_address(1)? {
                UnixAddress::Path(path) => self.examine_write(thread, &path, Effect::Create),
                UnixAddress::Abstract(_) => None,
            },
            Meaning::Connect { address } => {
                let sockets = self.sockets.as_mut()?;
                let name = sockets.refused(&thread.unix_address(address)?)?;
                Some(refusal(thread, Attempt::Socket, name))
            }
            Meaning::NewListener => {
                // libseccomp passes no program when it only tests whether the kernel knows a flag.
                let has_program = thread.argument(2) != 0;
                has_program.then_some(TraceEvent::ListenerRefused)
            }
        }
    }

    fn examine_write(
        &self,
        thread: &CallingThread,
        path: &Path,
        effect: Effect,
    ) -> Option<TraceEvent> {
        let write = writes::refused(&thread.root(), path, effect, &self.unrenamable)?;
        let path = write.path.to_string_lossy().into();
        Some(refusal(thread, write.attempt, path))
    }
}

fn refusal(thread: &CallingThread, attempt: Attempt, path: String) -> TraceEvent {
    TraceEvent::Refused(Refusal {
        attempt,
        path,
        command: thread.command().args().to_vec(),
    })
}
