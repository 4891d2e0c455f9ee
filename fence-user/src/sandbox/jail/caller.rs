//! What a command gets from the process that asked for it.

use std::ffi::{OsStr, OsString};
use std::ops::Range;
use std::os::fd::{BorrowedFd, RawFd};

use anyhow::Result;
use fence_sys::signal::Inheritance;
use nix::unistd;
use rustix::fs::Mode;

use super::descriptors::Inherited;
use super::protocol::{PtySpec, Spec};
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
        fence_sys::signal::set_ignored(libc::SIGCHLD, false);
        Ok(caller)
    }

    /// Does nothing if this process has no terminal.
    pub fn open_pty(&mut self) -> Result<()> {
        Pty::open(self.inherited.on_terminal()).map(|pty| self.pty = pty)
    }

    pub fn spec(&self, command: Vec<OsString>, environment: Vec<(OsString, OsString)>) -> Spec {
        let entry = |(name, value)| [name, value].join(OsStr::new("="));
        let umask = rustix::process::umask(Mode::empty());
        rustix::process::umask(umask);
        Spec {
            pid_variables: Vec::new(),
            command,
            environment: environment.into_iter().map(entry).collect(),
            umask: umask.bits(),
            signals: self.signals,
            descriptors: self.inherited.numbers(),
            leads_group: unistd::getpgrp() == unistd::getpid(),
            pty: self.pty.as_ref().map(|pty| PtySpec {
                path: pty.paths().map(|(_, terminal)| terminal),
                descriptors: pty.descriptors().into(),
            }),
            attributes: None,
        }
    }

    /// What is sent with [`Self::spec`].
    pub fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        let mut descriptors = self.inherited.descriptors();
        descriptors.extend(self.pty.as_ref().map(Pty::slave));
        descriptors
    }
}
