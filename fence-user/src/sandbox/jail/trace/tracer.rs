//! Examines each paused call, and says whether it will be refused.

use std::ffi::OsString;
use std::path::Path;

use fence_core::receipt::{PathKind, RefusedPath};
use fence_sys::seccomp::Call;

use super::caller::{Caller, UnixAddress};
use super::calls::{self, Effect, Meaning, PathArgument, WRITE_FLAGS};
use super::sockets::Sockets;
use super::types::{Scope, TraceEvent, TraceSpec};
use super::writes;

pub struct Tracer {
    pub scope: Scope,
    sockets: Option<Sockets>,
    pins: Vec<OsString>,
}

impl Tracer {
    /// Call it before any command starts.
    pub fn new(spec: TraceSpec) -> Self {
        Self {
            scope: spec.scope,
            sockets: spec.sockets.map(Sockets::new),
            pins: spec.pins,
        }
    }

    pub fn examine(&mut self, call: &Call) -> Option<TraceEvent> {
        let caller = &Caller(call);
        let write = |effect, path| self.write(caller, &caller.path(path)?, effect);
        match calls::meaning(caller.0.number)? {
            Meaning::Open { path, flags } => {
                write(Effect::Open(caller.argument(flags) as i32), path)
            }
            Meaning::OpenHow => {
                let flags = u64::from_ne_bytes(caller.memory(2, 8)?.try_into().ok()?) as i32;
                let writes = WRITE_FLAGS.iter().any(|flag| flags & flag != 0);
                writes.then(|| write(Effect::Open(flags), PathArgument::At(0)))?
            }
            Meaning::Write(paths) => paths.iter().find_map(|&(effect, path)| write(effect, path)),
            Meaning::Bind => match caller.unix_address(1)? {
                UnixAddress::Path(path) => self.write(caller, &path, Effect::Create),
                UnixAddress::Abstract(_) => None,
            },
            Meaning::Connect { address } => {
                let name = (self.sockets.as_mut()?).refused(&caller.unix_address(address)?)?;
                Some(refusal(caller, PathKind::Socket, name, false))
            }
            // libseccomp passes no program when it only tests whether the kernel knows a flag.
            Meaning::NewListener => {
                (caller.argument(2) != 0).then_some(TraceEvent::ListenerRefused)
            }
        }
    }

    fn write(&self, caller: &Caller, path: &Path, effect: Effect) -> Option<TraceEvent> {
        let write = writes::refused(&caller.root(), path, effect, &self.pins)?;
        let path = write.path.to_string_lossy().into();
        Some(refusal(
            caller,
            PathKind::Write,
            path,
            write.needs_directory,
        ))
    }
}

fn refusal(caller: &Caller, kind: PathKind, path: String, needs_directory: bool) -> TraceEvent {
    TraceEvent::Refused(RefusedPath {
        kind,
        path,
        command: caller.command(),
        count: 1,
        needs_directory,
        restriction: None,
    })
}
