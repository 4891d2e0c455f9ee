//! A monitor's steps: prepare the command, give it a seccomp listener, start it, and relay.

use std::fs::File;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};

use anyhow::Result;
use fence_wire::channel::{Channel, Fd, Receiver, Sender};
use fence_wire::jail::monitor::{
    Command, CommandPty, MonitorChannels, MonitorEvent, MonitorRequest, Start,
};
use fence_wire::jail::restrictions::Restrictions;
use fence_wire::jail::trace::TraceEvent;
use fence_wire::outcome;

use super::inputs;
use super::listener::Handlers;
use super::relay::Relay;
use crate::sandbox::inside::command::WaitingCommand;

/// A monitor whose command is confined, and has not started.
pub struct Monitor {
    start: Receiver<Start>,
    relay: Relay,
    command: WaitingCommand,
}

impl Monitor {
    /// Receives the command of `fence run`, and forks its process, which applies `restrictions`.
    pub fn of_init(channels: MonitorChannels, restrictions: &Restrictions) -> Result<Self> {
        let command = channels.command.receive()?;
        let prepared = Self::prepare(
            command,
            Some(restrictions),
            channels.start,
            channels.control,
        );
        outcome::report(&channels.command, prepared)
    }

    /// Receives the command of a `fence exec`, and forks its process, which inherits the restrictions.
    pub(super) fn of_exec(
        channels: MonitorChannels,
        handlers: Option<Handlers>,
        events: Sender<TraceEvent>,
    ) -> Result<Self> {
        let command = channels.command.receive()?;
        let prepared = Self::prepare(command, None, channels.start, channels.control);
        let listening = prepared.and_then(|monitor| {
            if let Some(handlers) = handlers {
                monitor.listen(handlers, events)?;
            }
            Ok(monitor)
        });
        outcome::report(&channels.command, listening)
    }

    /// Gives the command a seccomp listener, and starts the thread that answers it.
    pub fn listen(&self, handlers: Handlers, events: Sender<TraceEvent>) -> Result<()> {
        handlers.spawn(&self.command, events)
    }

    /// Executes the command when the caller says so, and relays until it has exited.
    pub fn run(self) -> Result<()> {
        let Start(placement) = self.start.receive()?;
        self.relay.place_job(placement);
        if let Some(errno) = self.command.execute()? {
            self.relay.tell_caller(MonitorEvent::CannotRun(errno))?;
        }
        self.relay.run()
    }

    fn prepare(
        mut command: Command,
        restrictions: Option<&Restrictions>,
        start: Receiver<Start>,
        control: Channel<MonitorEvent, MonitorRequest>,
    ) -> Result<Self> {
        if let Some(pty) = &command.pty {
            let terminal = take_as_controlling_terminal(pty)?;
            for descriptor in &mut command.descriptors {
                if pty.replaces.contains(&descriptor.number) {
                    descriptor.fd = Fd::copy_of(&terminal)?;
                }
            }
        }
        for descriptor in &mut command.descriptors {
            inputs::confine(&mut descriptor.fd)?;
        }
        let waiting = WaitingCommand::fork(&command, restrictions)?;
        let relay = Relay::new(control, &command, waiting.pid)?;
        Ok(Self {
            start,
            relay,
            command: waiting,
        })
    }
}

/// Starts a session with `pty` as its controlling terminal. Returns the pty reopened through the
/// path of the caller's terminal, so that `tty` prints the same name inside as outside.
fn take_as_controlling_terminal(pty: &CommandPty) -> Result<File> {
    rustix::process::setsid()?;
    rustix::process::ioctl_tiocsctty(&pty.slave)?;
    let slave = File::from(pty.slave.0.try_clone()?);
    let device = |file: &File| file.metadata().ok().map(|metadata| metadata.rdev());
    let mut options = File::options();
    options.read(true).write(true).custom_flags(libc::O_NOCTTY);
    if let Some(path) = &pty.path
        && let Ok(alias) = options.open(path)
        && device(&alias) == device(&slave)
    {
        return Ok(alias);
    }
    Ok(slave)
}
