//! The supervisor's side of tracing: starts the jail's tracer, and records what it reports.

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result};
use fence_core::policy::{Files, Loaded, Policy, SocketRule};
use fence_core::receipt::{CommandLine, Limit, PathKind, RefusedPath, Restriction, limits};
use fence_core::warning::Warning;
use fence_wire::channel::{Nothing, Receiver};
use fence_wire::helper::UnixGuard;
use fence_wire::jail::restrictions::Landlock;
use fence_wire::jail::trace::{Attempt, Refusal, Scope, SocketRules, TraceEvent, TraceSpec};

use crate::held::git::OBJECTS_IN_JAIL;
use crate::os::channel::AsyncChannel;
use crate::sandbox::outside::ListenRequests;
use crate::sandbox::plan::MountRequests;
use crate::session::live::fence::Fence;
use crate::session::options::Options;

/// More events than a socket can have queued.
const MAX_QUEUED: usize = 4096;

/// The running tracers.
pub struct Trace {
    /// The tracer of init's own command, until the runtime has started.
    first: RefCell<Option<Receiver<TraceEvent>>>,
    /// One for each command whose tracer may still report.
    tracers: RefCell<Vec<Rc<AsyncChannel<Nothing, TraceEvent>>>>,
    project: PathBuf,
    files: Files,
    requests: MountRequests,
}

/// What the jail refuses, and by which means.
pub struct Confinement<'a> {
    pub loaded: &'a Loaded,
    /// The file rules, with each pattern replaced by its matches.
    pub files: Files,
    pub requests: MountRequests,
    pub landlock: &'a Landlock,
    pub unix_guard: &'a UnixGuard,
}

impl Trace {
    /// Starts a tracer if `options` call for one, and adds to `limits` what it will miss.
    pub fn start(
        options: &Options,
        init: &ListenRequests,
        confinement: Confinement,
        limits: &mut Vec<Limit>,
    ) -> Result<Option<Rc<Self>>> {
        let policy = &confinement.loaded.policy;
        let scope = if options.trace_files {
            Scope::SocketsAndWrites
        } else if !options.request.audit || policy.all_sockets() {
            return Ok(None);
        } else if policy.nested() {
            limits.push(limits::sockets_untraced(
                "a nested sandbox may need the one seccomp listener that the kernel allows. To use it for this, pass --trace-files",
            ));
            return Ok(None);
        } else {
            Scope::Sockets
        };
        let tracer = match init.start_tracer(confinement.spec(scope)) {
            Err(error) if scope == Scope::Sockets => {
                limits.push(limits::sockets_untraced(&format!("{error:#}")));
                return Ok(None);
            }
            started => started.context("cannot trace files, so run without --trace-files")?,
        };
        limits.push(gaps(scope));
        Ok(Some(Rc::new(Self {
            first: Some(tracer).into(),
            tracers: RefCell::default(),
            project: confinement.loaded.project.clone(),
            files: confinement.files,
            requests: confinement.requests,
        })))
    }

    /// Records the events of the tracer that was started, as they come, on a task of the current runtime.
    pub fn follow(self: &Rc<Self>, fence: &Rc<Fence>) -> Result<()> {
        match self.first.take() {
            Some(tracer) => self.add(tracer, fence),
            None => Ok(()),
        }
    }

    /// Like [`Self::follow`], for one more tracer.
    pub fn add(self: &Rc<Self>, tracer: Receiver<TraceEvent>, fence: &Rc<Fence>) -> Result<()> {
        let tracer = Rc::new(AsyncChannel::new(tracer)?);
        self.tracers.borrow_mut().push(Rc::clone(&tracer));
        let trace = Rc::clone(self);
        let fence = Rc::clone(fence);
        tokio::task::spawn_local(async move {
            while let Ok(event) = tracer.receive().await {
                trace.record(event, &fence);
            }
            trace
                .tracers
                .borrow_mut()
                .retain(|other| !Rc::ptr_eq(other, &tracer));
        });
        Ok(())
    }

    /// Records the events that are still queued, without waiting for a tracer that has sent only part
    /// of one.
    pub fn drain(&self, fence: &Fence) {
        for tracer in self.tracers.borrow().iter() {
            for _ in 0..MAX_QUEUED {
                let Ok(event) = tracer.try_receive() else {
                    break;
                };
                self.record(event, fence);
            }
        }
    }

    fn record(&self, event: TraceEvent, fence: &Fence) {
        fence.record(|recorder| match event {
            // git touches an object that it would write again. Where it cannot, it writes its own.
            TraceEvent::Refused(refusal) if refusal.path.starts_with(OBJECTS_IN_JAIL) => {}
            TraceEvent::Refused(refusal) => recorder.refused_path(self.describe(refusal)),
            TraceEvent::ListenerRefused => recorder.warn(Warning::Limit(limits::listener_taken())),
        });
    }

    fn describe(&self, refusal: Refusal) -> RefusedPath {
        RefusedPath {
            kind: match refusal.attempt {
                Attempt::Socket => PathKind::Socket,
                Attempt::Write | Attempt::WriteToDirectory => PathKind::Write,
            },
            needs_directory: refusal.attempt == Attempt::WriteToDirectory,
            restriction: self.restriction(&refusal),
            path: refusal.path,
            command: CommandLine::from_recorded(refusal.command),
            count: 1,
        }
    }

    /// The policy is checked as well as the mounts, since a path that does not exist has no mount.
    fn restriction(&self, refusal: &Refusal) -> Option<Restriction> {
        let path = Path::new(&refusal.path);
        let files = &self.files;
        let is_under = |list: &[_]| list.iter().any(|listed| path.starts_with(listed));
        if self.requests.is_hidden_by_policy(path)
            || is_under(&files.hide) && !is_under(&files.unhide)
        {
            Some(Restriction::Hidden)
        } else if refusal.attempt == Attempt::Socket {
            None
        } else if is_under(&files.read_only) {
            Some(Restriction::ReadOnly)
        } else if self
            .requests
            .is_read_only_by_mode_alone(path, &self.project)
        {
            None
        } else {
            Some(Restriction::Protected)
        }
    }
}

impl Confinement<'_> {
    fn spec(&self, scope: Scope) -> TraceSpec {
        let policy = &self.loaded.policy;
        TraceSpec {
            scope,
            sockets: (!policy.all_sockets()).then(|| self.socket_rules(policy)),
            unrenamable: self.requests.unrenamable(),
        }
    }

    fn socket_rules(&self, policy: &Policy) -> SocketRules {
        let has_hooks = *self.unix_guard == UnixGuard::Active;
        let mut listed_paths = Vec::new();
        let mut listed_names = Vec::new();
        for rule in policy.sockets() {
            match rule {
                SocketRule::Path(path) => listed_paths.push(path.into()),
                SocketRule::Abstract(name) => listed_names.push(name.clone()),
            }
        }
        SocketRules {
            listed_paths,
            listed_names,
            refuses_paths: has_hooks || self.landlock.path_sockets,
            refuses_names: !matches!(self.unix_guard, UnixGuard::Absent(_))
                || self.landlock.abstract_sockets,
        }
    }
}

fn gaps(scope: Scope) -> Limit {
    limits::trace_gaps(match scope {
        Scope::Sockets => limits::Traced::Sockets,
        Scope::SocketsAndWrites => limits::Traced::SocketsAndWrites,
    })
}
