//! The jail's first process. It exits when the supervisor does, and the kernel then ends every other
//! process of the namespace.

use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use anyhow::{Context, Result, ensure};
use fence_wire::channel::Channel;
use fence_wire::mount_plan::Outcome;
use nix::sys::prctl;

use super::listener::Handlers;
use super::monitor::{self, Monitor};
use super::mount_server::MountServer;
use super::mounting::Mounting;
use super::protocol::{Assignment, InitEvent, InitRequest};
use super::spawner;
use super::trace::Tracer;

/// Starts with every signal blocked, and the supervisor on standard input.
pub fn init() -> Result<()> {
    ensure!(std::process::id() == 1, "that is for fence itself to start");
    // The job runs as the same user, and must not trace this process or read its descriptors.
    prctl::set_dumpable(false)?;
    prctl::set_name(c"fence")?;
    let stream = UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    fence_sys::fd::release_standard_streams()?;
    let setup = Channel::<Outcome, Assignment>::from(stream.try_clone()?);
    let supervisor = Channel::from(stream);

    let (
        Assignment {
            restrictions,
            command,
        },
        descriptors,
    ) = setup.receive_with()?;
    // First, since it must stay outside the restrictions.
    let server = (restrictions.mounting == Mounting::Served).then(MountServer::start);
    let server = match server.transpose() {
        Ok(server) => server,
        Err(error) => return monitor::report(&setup, Err(error)),
    };
    let Some(spec) = command else {
        monitor::report(&setup, spawner::prepare(&restrictions))?;
        drop(setup);
        let mut handlers = None;
        let started = await_start(&supervisor, server, |new, _| {
            spawner::try_listener(new.paused()).map(|()| handlers = Some(new))
        })?;
        return started.map_or(Ok(()), |_| spawner::serve(&supervisor.retype(), handlers));
    };
    let prepared = Monitor::prepare(&supervisor, &spec, Some(&restrictions), descriptors);
    let monitor = monitor::report(&setup, prepared)?;
    let started = await_start(&supervisor, server, |handlers, events| {
        monitor.listen(handlers, events.into())
    })?;
    started.map_or(Ok(()), |foreground| monitor.run(foreground))
}

/// Calls `listen` if the supervisor asks for that. Returns whether to start in the foreground, or `None`
/// if nothing is to start.
fn await_start(
    supervisor: &Channel<InitEvent, InitRequest>,
    server: Option<MountServer>,
    mut listen: impl FnMut(Handlers, UnixStream) -> Result<()>,
) -> Result<Option<bool>> {
    loop {
        match supervisor.receive_with()? {
            (InitRequest::Start { foreground }, _) => return Ok(Some(foreground)),
            (InitRequest::Listen(spec), mut sockets) => {
                let events = sockets.pop().context("no socket came")?;
                let handlers = Handlers {
                    tracer: spec.map(Tracer::new),
                    mounts: server.as_ref().map(MountServer::try_clone).transpose()?,
                };
                let started = listen(handlers, events.into());
                supervisor.send(&InitEvent::Listening(
                    started.map_err(|error| format!("{error:#}")),
                ))?;
            }
            _ => return Ok(None),
        }
    }
}
