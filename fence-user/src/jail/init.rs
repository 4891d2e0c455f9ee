//! The jail's first process: starts the command, relays signals, and exits when the supervisor does.
//! The kernel then ends every other process of the namespace.

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::os::unix::net::UnixStream;

use anyhow::{Context, Result, ensure};
use fence_helper::channel::Channel;
use fence_helper::jail::Outcome;
use nix::sys::prctl;

use super::protocol::{InitEvent, InitRequest, PtySpec, Spec};
use super::signals::Relay;
use super::{command, inputs, trace};

/// Starts with every signal blocked, and the supervisor on standard input.
pub fn init() -> Result<()> {
    ensure!(std::process::id() == 1, "that is for fence itself to start");
    // The job runs as the same user, and must not trace this process or read its descriptors.
    prctl::set_dumpable(false)?;
    prctl::set_name(c"fence")?;
    let stream = UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    fence_sys::fd::release_standard_streams()?;
    let (setup, supervisor) = (Channel::from(stream.try_clone()?), Channel::from(stream));

    let prepared = prepare(&setup, &supervisor);
    let outcome = prepared.as_ref().map(drop);
    setup.send(&outcome.map_err(|error| format!("{error:#}")))?;
    let (relay, command) = prepared?;
    let foreground = loop {
        match supervisor.receive_with()? {
            (InitRequest::Start { foreground }, _) => break foreground,
            (InitRequest::Trace(spec), mut sockets) => {
                let events = UnixStream::from(sockets.pop().context("no socket came")?).into();
                let listen = |scope| command.trace(scope);
                let started = trace::spawn(spec, listen, command.pid.as_raw(), events);
                supervisor.send(&InitEvent::Tracing(
                    started.map_err(|error| format!("{error:#}")),
                ))?;
            }
            _ => return Ok(()),
        }
    };
    relay.set_foreground(foreground);
    if let Some(errno) = command.start()? {
        supervisor.send(&InitEvent::CannotRun(errno))?;
    }
    relay.run()
}

fn prepare<'a>(
    setup: &Channel<Outcome, Spec>,
    supervisor: &'a Channel<InitEvent, InitRequest>,
) -> Result<(Relay<'a>, command::Waiting)> {
    let (spec, mut descriptors) = setup.receive_with()?;
    if let Some(pty) = &spec.pty {
        let terminal = control_terminal(pty, descriptors.pop().context("no pty came")?)?;
        for (number, descriptor) in spec.descriptors.iter().zip(&mut descriptors) {
            if pty.descriptors.contains(number) {
                *descriptor = terminal.try_clone()?.into();
            }
        }
    }
    let mut relay = Relay::new(supervisor, spec.pty.is_some())?;
    let descriptors = descriptors.into_iter().map(inputs::confine).collect();
    let command = command::prepare(&spec, descriptors)?;
    relay.adopt(command.pid, spec.leads_group)?;
    Ok((relay, command))
}

/// Starts a session with `pty` as its controlling terminal. Returns the pty reopened through the
/// path of the caller's terminal, so that `tty` prints the same name inside as outside.
fn control_terminal(spec: &PtySpec, pty: OwnedFd) -> Result<File> {
    rustix::process::setsid()?;
    rustix::process::ioctl_tiocsctty(&pty)?;
    let (pty, mut options) = (File::from(pty), File::options());
    options.read(true).write(true).custom_flags(libc::O_NOCTTY);
    let device = |file: &File| file.metadata().ok().map(|file| file.rdev());
    let aliased = spec.path.as_ref().and_then(|path| options.open(path).ok());
    Ok(aliased
        .filter(|aliased| device(aliased) == device(&pty))
        .unwrap_or(pty))
}
