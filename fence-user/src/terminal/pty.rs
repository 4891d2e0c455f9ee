//! A pty for the job, joined to the caller's terminal.
//!
//! With `use_pty`, sudo starts the helper in a session of its own. The job descends from the helper, and
//! only members of a terminal's session can have it as their controlling terminal. So the job gets a pty,
//! and a thread copies between the two. The caller's terminal is read, in raw mode, only while the job is
//! in the foreground of the pty.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, RawFd};
use std::os::unix::ffi::OsStringExt;

use anyhow::{Context, Result};
use fence_wire::mount_plan::TerminalAlias;
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, ptsname, unlockpt};
use rustix::termios::{LocalModes, tcgetattr, tcgetwinsize, tcsetwinsize, ttyname};

use super::{controlling, modes};

/// A new pty, with the modes and the size of the caller's terminal.
pub struct Pty {
    /// The caller's terminal.
    pub(super) terminal: File,
    pub(super) master: File,
    pub(super) slave: File,
    descriptors: Vec<RawFd>,
}

impl Pty {
    /// `None` if this process has no controlling terminal. `descriptors` are those of the caller's
    /// that refer to it.
    pub fn open(descriptors: Vec<RawFd>) -> Result<Option<Self>> {
        let Some(terminal) = controlling::open() else {
            return Ok(None);
        };
        let pty = Self::open_like(terminal, descriptors).context(
            "cannot open a pty for the command: mount devpts at /dev/pts, or for `fence run` add \
             `Defaults!/path/to/fence !use_pty` to sudoers",
        )?;
        Ok(Some(pty))
    }

    fn open_like(terminal: File, descriptors: Vec<RawFd>) -> io::Result<Self> {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = openpt(flags)?;
        unlockpt(&master)?;
        rustix::io::ioctl_fionbio(&master, true)?;
        let slave = ioctl_tiocgptpeer(&master, flags)?;
        let pty = Self {
            terminal,
            master: master.into(),
            slave: slave.into(),
            descriptors,
        };
        modes::copy(&pty.terminal, &pty.slave)?;
        pty.resize()?;
        Ok(pty)
    }

    pub fn slave(&self) -> BorrowedFd<'_> {
        self.slave.as_fd()
    }

    /// The caller's descriptors that refer to its terminal.
    pub fn descriptors(&self) -> &[RawFd] {
        &self.descriptors
    }

    /// The paths of the pty and of the caller's terminal, if both have one.
    pub fn alias(&self) -> Option<TerminalAlias> {
        let pty = ptsname(&self.master, []).ok()?;
        Some(TerminalAlias {
            pty: OsString::from_vec(pty.into()),
            path: self.descriptors.iter().copied().find_map(device_path)?,
        })
    }

    /// Empties the pty's input, and returns it.
    pub(super) fn take_unread_input(&self) -> io::Result<Vec<u8>> {
        // The job shares the flags of `slave`, so this needs a descriptor of its own.
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let mut reader = File::from(ioctl_tiocgptpeer(&self.master, flags)?);
        rustix::io::ioctl_fionbio(&reader, true)?;
        // In canonical mode, a line without its end could not be read.
        let saved = tcgetattr(&reader)?;
        let mut by_byte = saved.clone();
        by_byte.local_modes.remove(LocalModes::ICANON);
        modes::set(&reader, &by_byte)?;
        let mut unread = Vec::new();
        // This ends with `WouldBlock`, and keeps what it has read.
        let _ = reader.read_to_end(&mut unread);
        modes::set(&reader, &saved)?;
        Ok(unread)
    }

    /// Gives the pty the size of the caller's terminal.
    pub(super) fn resize(&self) -> io::Result<()> {
        Ok(tcsetwinsize(&self.slave, tcgetwinsize(&self.terminal)?)?)
    }
}

/// `None` for a descriptor that was opened as `/dev/tty`, which names no particular terminal.
fn device_path(number: RawFd) -> Option<OsString> {
    let terminal = fence_sys::fd::copy(number, 3).ok()?;
    let path = OsString::from_vec(ttyname(terminal, []).ok()?.into());
    (path != "/dev/tty").then_some(path)
}
