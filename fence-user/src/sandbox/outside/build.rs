//! The supervisor's side of building a jail: sends init the mounts and its assignment, and waits for
//! the results. These calls block, so they are for the time before the runtime and the job start.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, anyhow};
use fence_wire::channel::{self, Channel, Fd, Receiver};
use fence_wire::jail::build::{BuildRequest, Built, InitRequest};
use fence_wire::jail::init::{Assignment, ListenRequest, Role};
use fence_wire::jail::monitor::MonitorHandle;
use fence_wire::jail::restrictions::{Mounting, Restrictions};
use fence_wire::jail::trace::{TraceEvent, TraceSpec};
use fence_wire::mount_plan::Setup;
use fence_wire::outcome::Outcome;
use rustix::fs::{Mode, OFlags};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::os::service;
use crate::sandbox::plan::{self, Layout};
use crate::terminal::Pty;

/// A jail that has been sent its setup and is still being built.
pub struct PendingJail {
    build: Channel<InitRequest, Outcome<Built>>,
    assignment: Channel<Assignment, Outcome>,
    listen_requests: ListenRequests,
    originals: Vec<PathBuf>,
}

/// A finished jail.
pub struct ReadyJail {
    /// The copy of the events that the job sees.
    pub events: File,
    /// The job's copies of host files, each with the path of the original.
    pub copies: Vec<(PathBuf, File)>,
    /// Where the job's notifications for its service manager arrive.
    pub notify: Option<OwnedFd>,
    pub gh_socket: Option<UnixListener>,
}

/// Asks init to give commands a seccomp listener. No command can start until this is dropped.
pub struct ListenRequests(Channel<ListenRequest, Outcome>);

/// The command starts in `directory`.
pub fn mount_setup(
    layout: &mut Layout,
    directory: &Path,
    pty: Option<&Pty>,
    mounting: Mounting,
) -> Result<Setup> {
    Ok(Setup {
        plan: std::mem::take(&mut layout.plan),
        directory: directory.into(),
        socket_slots: u16::try_from(layout.sockets.len()).context("too many sockets are listed")?,
        notify: service::takes_notifications(),
        gh_socket: layout.has_gh_socket,
        job_mounts: mounting.is_possible(),
        terminal: pty.and_then(Pty::alias),
    })
}

impl PendingJail {
    /// `detached` are the mounts that `setup` attaches.
    pub fn start(
        build: Channel<InitRequest, Outcome<Built>>,
        setup: Setup,
        detached: Vec<OwnedFd>,
        restrictions: Restrictions,
        role: Role,
    ) -> Result<Self> {
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        let program = rustix::fs::open("/proc/self/exe", flags, Mode::empty())?;
        let (assignment, inits_assignment) = channel::pair()?;
        let (listen_requests, inits_listen_requests) = channel::pair()?;
        let originals = plan::originals(&setup.plan);
        send_unless_gone(
            &build,
            InitRequest::Build(BuildRequest {
                setup,
                detached: detached.into_iter().map(Fd).collect(),
                program: Fd(program),
                assignment: inits_assignment,
            }),
        )?;
        send_unless_gone(
            &assignment,
            Assignment {
                restrictions,
                listen_requests: inits_listen_requests,
                role,
            },
        )?;
        Ok(Self {
            build,
            assignment,
            listen_requests: ListenRequests(listen_requests),
            originals,
        })
    }

    pub fn wait(self) -> Result<(ReadyJail, ListenRequests)> {
        let built = wait_for_step(&self.build)?;
        wait_for_step(&self.assignment)?;
        let copies = built.copies.into_iter().map(|Fd(copy)| File::from(copy));
        let jail = ReadyJail {
            events: built.events.0.into(),
            copies: self.originals.into_iter().zip(copies).collect(),
            notify: built.notify.map(|Fd(socket)| socket),
            gh_socket: built.gh_socket.map(|Fd(socket)| socket.into()),
        };
        Ok((jail, self.listen_requests))
    }
}

/// Waits until init has confined the command that it was sent.
pub fn wait_until_confined(init: &MonitorHandle) -> Result<()> {
    wait_for_step(&init.command)
}

impl ListenRequests {
    /// Has the commands traced, and their mounts served. Returns the events of init's own command.
    /// After a failure they can still run untraced.
    pub fn start_tracer(&self, spec: TraceSpec) -> Result<Receiver<TraceEvent>> {
        self.request(Some(spec))
    }

    /// For commands that are not traced. After a failure they can still run, but not mount.
    pub fn serve_mounts(&self) -> Result<()> {
        self.request(None)?;
        Ok(())
    }

    fn request(&self, trace: Option<TraceSpec>) -> Result<Receiver<TraceEvent>> {
        let (events, reports) = channel::one_way()?;
        self.0.send(&ListenRequest { trace, events })?;
        self.0.receive()?.map_err(|why| anyhow!(why))?;
        Ok(reports)
    }
}

/// Sends `message`, and closes this process's copies of its descriptors. It is no error if the
/// receiver has exited, since the helper's reply or an earlier step's gives the real cause.
pub fn send_unless_gone<Out: Serialize, In: DeserializeOwned>(
    channel: &Channel<Out, In>,
    message: Out,
) -> Result<()> {
    use std::io::ErrorKind::{BrokenPipe, ConnectionReset};
    match channel.send(&message) {
        Err(error) if matches!(error.kind(), BrokenPipe | ConnectionReset) => Ok(()),
        sent => Ok(sent?),
    }
}

fn wait_for_step<T: DeserializeOwned>(init: &Channel<impl Serialize, Outcome<T>>) -> Result<T> {
    let outcome = init
        .receive()
        .context("the jail's first process was killed")?;
    outcome.map_err(|why| anyhow!("cannot build the jail: {why}"))
}
