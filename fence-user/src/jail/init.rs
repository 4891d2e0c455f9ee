//! The jail's first process. It exits when the supervisor does, and the kernel then ends every other
//! process of the namespace.

use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use anyhow::{Context, Result, ensure};
use fence_helper::channel::Channel;
use fence_helper::jail::Outcome;
use nix::sys::prctl;

use super::monitor::{self, Monitor};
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
    let Some(spec) = command else {
        monitor::report(&setup, spawner::prepare(&restrictions))?;
        drop(setup);
        let mut tracer = None;
        let started = await_start(&supervisor, |new, _| {
            spawner::try_listener(&new).map(|()| tracer = Some(new))
        })?;
        return started.map_or(Ok(()), |_| spawner::serve(&supervisor.retype(), tracer));
    };
    let prepared = Monitor::prepare(&supervisor, &spec, Some(&restrictions), descriptors);
    let monitor = monitor::report(&setup, prepared)?;
    let started = await_start(&supervisor, |tracer, events| {
        monitor.trace(tracer, events.into())
    })?;
    started.map_or(Ok(()), |foreground| monitor.run(foreground))
}

/// Calls `trace` if the supervisor asks for that. Returns whether to start in the foreground, or `None`
/// if nothing is to start.
fn await_start(
    supervisor: &Channel<InitEvent, InitRequest>,
    mut trace: impl FnMut(Tracer, UnixStream) -> Result<()>,
) -> Result<Option<bool>> {
    loop {
        match supervisor.receive_with()? {
            (InitRequest::Start { foreground }, _) => return Ok(Some(foreground)),
            (InitRequest::Trace(spec), mut sockets) => {
                let events = sockets.pop().context("no socket came")?;
                let started = trace(Tracer::new(spec), events.into());
                supervisor.send(&InitEvent::Tracing(
                    started.map_err(|error| format!("{error:#}")),
                ))?;
            }
            _ => return Ok(None),
        }
    }
}
