//! The parent of one command: starts it, and relays between it and the caller.
//!
//! Under `fence run` this is the jail's first process. Under `fence start`, that forks one for each
//! `fence exec`.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};

use anyhow::{Context, Result};
use fence_wire::channel::Channel;
use fence_wire::mount_plan::Outcome;
use serde::de::DeserializeOwned;

use super::listener::Handlers;
use super::protocol::{InitEvent, InitRequest, PtySpec, Restrictions, Spec};
use super::signals::Relay;
use super::trace::TraceEvent;
use super::{command, inputs};

pub struct Monitor<'a> {
    caller: &'a Channel<InitEvent, InitRequest>,
    relay: Relay<'a>,
    command: command::Waiting,
}

impl<'a> Monitor<'a> {
    /// Forks the command's process, which then waits for [`Self::run`].
    pub fn prepare(
        caller: &'a Channel<InitEvent, InitRequest>,
        spec: &Spec,
        restrictions: Option<&Restrictions>,
        mut descriptors: Vec<OwnedFd>,
    ) -> Result<Self> {
        if let Some(pty) = &spec.pty {
            let terminal = control_terminal(pty, descriptors.pop().context("no pty came")?)?;
            for (number, descriptor) in spec.descriptors.iter().zip(&mut descriptors) {
                if pty.descriptors.contains(number) {
                    *descriptor = terminal.try_clone()?.into();
                }
            }
        }
        let mut relay = Relay::new(caller, spec.pty.is_some())?;
        let descriptors = descriptors.into_iter().map(inputs::confine).collect();
        let command = command::prepare(spec, restrictions, descriptors)?;
        relay.adopt(command.pid, spec.leads_group)?;
        Ok(Self {
            caller,
            relay,
            command,
        })
    }

    pub fn listen(&self, handlers: Handlers, events: Channel<TraceEvent, ()>) -> Result<()> {
        handlers.spawn(|paused| self.command.listen(paused), events)
    }

    /// Executes the command, and relays until it has exited.
    pub fn run(self, foreground: bool) -> Result<()> {
        self.relay.set_foreground(foreground);
        if let Some(errno) = self.command.start()? {
            self.caller.send(&InitEvent::CannotRun(errno))?;
        }
        self.relay.run()
    }
}

/// Tells the other end whether a step of the set-up has worked.
pub fn report<T>(to: &Channel<Outcome, impl DeserializeOwned>, step: Result<T>) -> Result<T> {
    to.send(
        &step
            .as_ref()
            .map(drop)
            .map_err(|error| format!("{error:#}")),
    )?;
    step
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
