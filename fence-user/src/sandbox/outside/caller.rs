//! What a command gets from the process that asked for it.

use std::ffi::{OsStr, OsString};
use std::ops::Range;
use std::os::fd::RawFd;

use anyhow::{Context, Result};
use fence_sys::signal::Inheritance;
use fence_wire::channel::Fd;
use fence_wire::jail::monitor::{
    Attributes, Command, CommandPty, Program, RESOURCES, ResourceLimit,
};
use nix::unistd;
use rustix::fs::Mode;
use rustix::process::{getpriority_process, getrlimit};
use rustix::thread::{CpuSet, sched_getaffinity};

use super::descriptors::Inherited;
use crate::terminal::Pty;

pub struct Caller {
    pub signals: Inheritance,
    pub inherited: Inherited,
    /// The command's own terminal, if it cannot have the caller's.
    pub pty: Option<Pty>,
}

impl Caller {
    /// Call it before fence changes any of this. `passed` are the descriptors of socket activation.
    pub fn this_process(passed: Range<RawFd>) -> Result<Self> {
        let caller = Self {
            signals: Inheritance::current(),
            inherited: Inherited::collect(passed)?,
            pty: None,
        };
        fence_sys::signal::set_default(libc::SIGCHLD);
        Ok(caller)
    }

    /// Does nothing if this process has no terminal.
    pub fn open_pty(&mut self) -> Result<()> {
        self.pty = Pty::open(self.inherited.on_terminal())?;
        Ok(())
    }

    /// The message for the monitor. It takes this process's copies of the descriptors.
    pub fn take_command(
        &mut self,
        program: Program,
        environment: Vec<(OsString, OsString)>,
    ) -> Result<Command> {
        let entry = |(name, value)| [name, value].join(OsStr::new("="));
        Ok(Command {
            program,
            environment: environment.into_iter().map(entry).collect(),
            pid_variables: Vec::new(),
            umask: current_umask().bits(),
            signals: self.signals,
            descriptors: self.inherited.take_descriptors(),
            leads_group: unistd::getpgrp() == unistd::getpid(),
            pty: self.pty.as_ref().map(command_pty).transpose()?,
            attributes: None,
        })
    }
}

/// What a command of `fence exec` takes over from this process.
pub fn own_attributes() -> Result<Attributes> {
    let directory = std::env::current_dir()
        .context("cannot find the working directory: change to one that exists")?;
    let allowed = sched_getaffinity(None).unwrap_or_default();
    Ok(Attributes {
        directory: directory.into(),
        limits: RESOURCES.map(getrlimit).map(|limit| ResourceLimit {
            soft: limit.current,
            hard: limit.maximum,
        }),
        nice: getpriority_process(None)?,
        affinity: (0..CpuSet::MAX_CPU)
            .filter(|&cpu| allowed.is_set(cpu))
            .collect(),
    })
}

fn command_pty(pty: &Pty) -> Result<CommandPty> {
    Ok(CommandPty {
        slave: Fd::copy_of(pty.slave())?,
        path: pty.alias().map(|alias| alias.path),
        replaces: pty.descriptors().into(),
    })
}

/// The only call that reads the mask also sets it.
fn current_umask() -> Mode {
    let umask = rustix::process::umask(Mode::empty());
    rustix::process::umask(umask);
    umask
}
