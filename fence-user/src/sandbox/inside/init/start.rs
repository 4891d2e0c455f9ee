//! Takes init from its assignment to the role that it has for the rest of the run.

use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use anyhow::{Result, ensure};
use fence_wire::channel::{Channel, Sender};
use fence_wire::jail::init::{Assignment, ListenRequest, Role};
use fence_wire::jail::restrictions::{Mounting, Restrictions};
use fence_wire::jail::trace::TraceEvent;
use fence_wire::outcome::{self, Outcome};
use nix::sys::prctl;

use super::spawner;
use crate::sandbox::inside::confinement;
use crate::sandbox::inside::monitor::{Handlers, Monitor};
use crate::sandbox::inside::mount_server::MountServer;
use crate::sandbox::inside::tracer::Tracer;

/// Starts with every signal blocked, and the supervisor on standard input.
pub fn init() -> Result<()> {
    ensure!(std::process::id() == 1, "that is for fence itself to start");
    // The job runs as the same user, and must not trace this process or read its descriptors.
    prctl::set_dumpable(false)?;
    prctl::set_name(c"fence")?;
    let stream = UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    let supervisor = Channel::<Outcome, Assignment>::from(stream);
    fence_sys::fd::release_standard_streams()?;

    let Assignment {
        restrictions,
        listen_requests,
        role,
    } = supervisor.receive()?;
    let mount_server = outcome::report(&supervisor, prepare(&restrictions, &role))?;
    drop(supervisor);

    match role {
        Role::Monitor(channels) => {
            let monitor = Monitor::of_init(channels, &restrictions)?;
            answer_listen_requests(listen_requests, mount_server, |handlers, events| {
                monitor.listen(handlers, events)
            })?;
            monitor.run()
        }
        Role::Spawner(requests) => {
            let mut for_monitors = None;
            answer_listen_requests(listen_requests, mount_server, |handlers, _| {
                spawner::try_listener(handlers.paused_calls())?;
                for_monitors = Some(handlers);
                Ok(())
            })?;
            spawner::serve(&requests, for_monitors)
        }
    }
}

/// Returns the mount server, if the job needs one.
fn prepare(restrictions: &Restrictions, role: &Role) -> Result<Option<MountServer>> {
    // First, since it must stay outside the restrictions.
    let mount_server = match restrictions.mounting {
        Mounting::Served => Some(MountServer::start()?),
        Mounting::Direct | Mounting::Refused => None,
    };
    if let Role::Spawner(_) = role {
        // A signal to the process group of `fence start` must not end the fence.
        rustix::process::setsid()?;
        // Every command inherits this. Commands in Landlock domains of their own could neither signal
        // each other nor use each other's Unix sockets.
        confinement::enforce(restrictions)?;
    }
    Ok(mount_server)
}

/// Calls `listen` for each request, until the supervisor has no more.
fn answer_listen_requests(
    supervisor: Channel<Outcome, ListenRequest>,
    mount_server: Option<MountServer>,
    mut listen: impl FnMut(Handlers, Sender<TraceEvent>) -> Result<()>,
) -> Result<()> {
    loop {
        let request = match supervisor.receive() {
            Err(error) if error.kind() == std::io::ErrorKind::UnexpectedEof => return Ok(()),
            request => request?,
        };
        let handlers = Handlers {
            tracer: request.trace.map(Tracer::new),
            mount_server: mount_server
                .as_ref()
                .map(MountServer::try_clone)
                .transpose()?,
        };
        supervisor.send(&outcome::of(listen(handlers, request.events)))?;
    }
}
