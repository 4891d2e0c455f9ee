//! The supervisor's side of building a jail: sends the setup to its first process, and waits for
//! the result.

use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;

use anyhow::{Context as _, Result, bail};
use fence_wire::channel::Channel;
use fence_wire::mount_plan::{Outcome, Setup as MountSetup, TerminalAlias};
use rustix::fs::{Mode, OFlags};

use super::mounting::Mounting;
use super::protocol::{Assignment, InitEvent, InitRequest};
use crate::os::service;
use crate::sandbox::workspace::{self, Inputs, Layout};
use crate::terminal::Pty;

/// A jail that has been sent its setup and is still being built.
pub struct PendingJail {
    init: Channel<Assignment, Outcome>,
    originals: Vec<PathBuf>,
}

/// A finished jail, in which the command is waiting to start.
pub struct ReadyJail {
    pub init: Channel<InitRequest, InitEvent>,
    /// The copy of the events that the job sees.
    pub events: File,
    /// The job's copies of host files, each with the path of the original.
    pub copies: Vec<(PathBuf, File)>,
    /// Where the job's notifications for its service manager arrive.
    pub notify: Option<OwnedFd>,
}

impl PendingJail {
    pub fn start(
        init: Channel<MountSetup, Outcome>,
        (setup, mounts): (&MountSetup, Vec<OwnedFd>),
        assignment: &Assignment,
        descriptors: &[BorrowedFd],
    ) -> Result<Self> {
        let program = rustix::fs::open(
            "/proc/self/exe",
            OFlags::PATH | OFlags::CLOEXEC,
            Mode::empty(),
        )?;
        // Ignore send errors: the helper or the jail will report the real cause.
        let _ = init.send_with(
            setup,
            &Vec::from_iter([&program].into_iter().chain(&mounts).map(AsFd::as_fd)),
        );
        let init: Channel<Assignment, Outcome> = init.retype();
        let _ = init.send_with(assignment, descriptors);
        let originals = workspace::originals(&setup.plan);
        Ok(Self { init, originals })
    }

    pub fn wait(self) -> Result<ReadyJail> {
        let next_step = || match self
            .init
            .receive_with()
            .context("the jail's first process was killed")?
        {
            (Ok(()), handles) => Ok(handles.into_iter()),
            (Err(why), _) => bail!("cannot build the jail: {why}"),
        };
        // The jail replies twice: once the mounts are made, and once the command is confined.
        let mut handles = next_step()?;
        next_step()?;
        Ok(ReadyJail {
            events: handles.next().context("the jail sent no record")?.into(),
            copies: (self.originals.into_iter())
                .zip(handles.by_ref().map(File::from))
                .collect(),
            notify: handles.next(),
            init: self.init.retype(),
        })
    }
}

pub fn mount_setup(
    inputs: &Inputs,
    layout: &mut Layout,
    pty: Option<&Pty>,
    mounting: Mounting,
) -> Result<MountSetup> {
    let elsewhere = inputs.loaded.policy.start_directory();
    let alias = |(pty, path)| TerminalAlias { pty, path };
    Ok(MountSetup {
        plan: std::mem::take(&mut layout.plan),
        directory: elsewhere.unwrap_or(&inputs.context.cwd).into(),
        socket_slots: (layout.sockets.len().try_into()).context("too many sockets are listed")?,
        notify: service::takes_notifications(),
        job_mounts: mounting.is_possible(),
        terminal: pty.and_then(Pty::paths).map(alias),
    })
}
