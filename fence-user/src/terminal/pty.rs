//! A pty for the job, joined to the caller's terminal.
//!
//! With `use_pty`, sudo starts the helper in a session of its own. The job descends from the helper, and
//! only members of a terminal's session can have it as their controlling terminal. So the job gets a pty,
//! and a thread copies between the two. The caller's terminal is read, in raw mode, only while the job is
//! in the foreground of the pty.

use std::cell::Cell;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStringExt;
use std::thread::JoinHandle;

use anyhow::{Context, Result};
use fence_wire::channel::{self, Channel};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, ptsname, unlockpt};
use rustix::termios::{
    LocalModes, SpecialCodeIndex, Termios, tcgetattr, tcgetwinsize, tcsetwinsize,
};
use serde::{Deserialize, Serialize};

use super::modes;
use super::output::{CHUNK, show_output, show_until_closed};

/// More than a pty can buffer. The bound keeps a job that writes endlessly from delaying a mode
/// change.
const MAX_FLUSHED_CHUNKS: usize = 64;

/// A new pty, with the modes and the size of the caller's terminal.
pub struct Pty {
    terminal: File,
    master: File,
    slave: File,
    /// The caller's descriptors that refer to the terminal.
    descriptors: Vec<RawFd>,
}

/// Controls the thread that copies between the pty and the terminal. Dropping it flushes the
/// remaining output and restores the terminal.
pub struct PtyRelay {
    thread: Channel<Command, ()>,
    has_input: Cell<bool>,
    /// fence's original standard error, saved while that is redirected to the pty.
    stderr: Option<OwnedFd>,
    copier: Option<JoinHandle<Option<Pty>>>,
}

#[derive(Serialize, Deserialize)]
enum Command {
    /// Whether what is typed goes to the job.
    Input(bool),
    Resize,
    /// End the thread, and leave the pty open.
    Release,
}

enum End {
    HungUp,
    Released,
}

impl Pty {
    /// `None` if this process has no controlling terminal.
    pub fn open(descriptors: Vec<RawFd>) -> Result<Option<Self>> {
        let open = |terminal| {
            let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
            let master = openpt(flags)?;
            unlockpt(&master)?;
            rustix::io::ioctl_fionbio(&master, true)?;
            let (slave, master) = (ioctl_tiocgptpeer(&master, flags)?.into(), master.into());
            let pty = Self {
                terminal,
                master,
                slave,
                descriptors,
            };
            modes::copy(&pty.terminal, &pty.slave)?;
            pty.resize().map(|()| pty)
        };
        super::controlling::open().map(open).transpose().context(
            "cannot open a pty for the command: mount devpts at /dev/pts, or for `fence run` add \
             `Defaults!/path/to/fence !use_pty` to sudoers",
        )
    }

    pub fn slave(&self) -> BorrowedFd<'_> {
        self.slave.as_fd()
    }

    pub fn descriptors(&self) -> &[RawFd] {
        &self.descriptors
    }

    /// The paths of the pty and of the caller's terminal, if both have one.
    pub fn paths(&self) -> Option<(OsString, OsString)> {
        let name = |&number: &RawFd| {
            let name = rustix::termios::ttyname(fence_sys::fd::copy(number, 3).ok()?, []).ok()?;
            (name.as_c_str() != c"/dev/tty").then_some(name)
        };
        let names = [
            ptsname(&self.master, []).ok()?,
            self.descriptors.iter().find_map(name)?,
        ];
        Some(names.map(|name| OsString::from_vec(name.into())).into())
    }

    /// Starts the thread. fence's own messages go through the pty too, so that they keep their place
    /// among the job's and get its line endings.
    pub fn relay(self) -> Result<PtyRelay> {
        let mut stderr = None;
        if self.descriptors.contains(&libc::STDERR_FILENO) {
            stderr = Some(io::stderr().as_fd().try_clone_to_owned()?);
            rustix::stdio::dup2_stderr(&self.slave)?;
        }
        let (thread, commands) = channel::pair()?;
        let mut relay = PtyRelay {
            thread,
            has_input: Cell::new(false),
            stderr,
            copier: None,
        };
        let mut copier = Copier {
            pty: self,
            is_raw: false,
            found_raw: None,
            is_reading: false,
            typed: Vec::new(),
        };
        // Any other end of the thread closes the master, which hangs the pty up.
        let copy = move || matches!(copier.run(&commands), Ok(End::Released)).then_some(copier.pty);
        relay.copier = Some(std::thread::Builder::new().spawn(copy)?);
        Ok(relay)
    }

    fn resize(&self) -> io::Result<()> {
        Ok(tcsetwinsize(&self.slave, tcgetwinsize(&self.terminal)?)?)
    }
}

impl PtyRelay {
    /// Starts or stops passing on what is typed. Returns once the job's output so far is on the screen.
    pub fn set_input(&self, has_input: bool) {
        self.has_input.set(has_input);
        self.command(&Command::Input(has_input));
    }

    pub fn has_input(&self) -> bool {
        self.has_input.get()
    }

    pub fn resize(&self) {
        self.command(&Command::Resize);
    }

    /// Ends the relay. If processes still have the pty open, a child goes on showing their output, as
    /// the terminal would for a command's background jobs.
    pub fn release(mut self) -> Result<()> {
        self.set_input(false);
        self.command(&Command::Release);
        let copier = self.copier.take();
        drop(self);
        let Some(Pty {
            terminal,
            master,
            slave,
            ..
        }) = copier.and_then(|it| it.join().ok()?)
        else {
            return Ok(());
        };
        drop(slave);
        let mut polled = [PollFd::new(&master, PollFlags::empty())];
        if poll(&mut polled, Some(&Timespec::default()))? > 0 {
            while show_output(&master, &terminal)? {}
            return Ok(());
        }
        fence_sys::process::fork(|| show_until_closed(&master, &terminal).is_err().into())?;
        Ok(())
    }

    /// Ignores errors: they occur only after a hang-up, when there is nothing left to do.
    fn command(&self, command: &Command) {
        let _ = self
            .thread
            .send(command)
            .and_then(|()| self.thread.receive());
    }
}

impl Drop for PtyRelay {
    fn drop(&mut self) {
        if let Some(stderr) = &self.stderr {
            let _ = rustix::stdio::dup2_stderr(stderr);
        }
        self.set_input(false);
    }
}

struct Copier {
    pty: Pty,
    /// Whether the caller's terminal has been put in raw mode. The pty then holds the modes to
    /// restore.
    is_raw: bool,
    /// Its modes, if they were raw already. Another relay may have made them so, and will undo that.
    found_raw: Option<Termios>,
    is_reading: bool,
    /// Input that the pty has not taken yet.
    typed: Vec<u8>,
}

impl Copier {
    fn run(&mut self, commands: &Channel<(), Command>) -> io::Result<End> {
        let when = |condition, flags| if condition { flags } else { PollFlags::empty() };
        loop {
            let is_pending = !self.typed.is_empty();
            let mut polled = [
                PollFd::new(commands, PollFlags::IN),
                PollFd::new(
                    &self.pty.terminal,
                    when(self.is_reading && !is_pending, PollFlags::IN),
                ),
                PollFd::new(
                    &self.pty.master,
                    PollFlags::IN | when(is_pending, PollFlags::OUT),
                ),
            ];
            rustix::io::retry_on_intr(|| poll(&mut polled, None))?;
            let [command, terminal, _] = polled.map(|polled| polled.revents());
            if terminal.intersects(PollFlags::HUP | PollFlags::ERR) {
                return Ok(End::HungUp);
            }
            if terminal.contains(PollFlags::IN) {
                self.read_input();
            }
            if !self.typed.is_empty() {
                let taken = (&self.pty.master).write(&self.typed).unwrap_or(0);
                self.typed.drain(..taken);
            }
            show_output(&self.pty.master, &self.pty.terminal)?;
            if !command.is_empty() {
                match commands.receive()? {
                    Command::Input(has_input) => self.set_input(has_input)?,
                    Command::Resize => self.pty.resize()?,
                    Command::Release => return commands.send(&()).map(|()| End::Released),
                }
                commands.send(&())?;
            }
        }
    }

    /// Returns the number of bytes read, or `None` if there were none to read.
    fn read_input(&mut self) -> Option<usize> {
        let mut buffer = [0; CHUNK];
        match (&self.pty.terminal).read(&mut buffer) {
            Ok(length) => {
                self.typed.extend(&buffer[..length]);
                Some(length)
            }
            Err(error) => {
                // Any other error means that the shell has put fence in the background.
                self.is_reading &= error.kind() == ErrorKind::WouldBlock;
                None
            }
        }
    }

    /// Starts or stops forwarding input. The terminal's modes are copied to the pty at the start
    /// and back at the stop, so that `stty` in the job has the same effect as without fence.
    fn set_input(&mut self, has_input: bool) -> io::Result<()> {
        for _ in 0..MAX_FLUSHED_CHUNKS {
            if !show_output(&self.pty.master, &self.pty.terminal)? {
                break;
            }
        }
        let was_raw = std::mem::replace(&mut self.is_raw, has_input);
        self.is_reading = has_input;
        if !has_input {
            let is_as_found = (self.found_raw.take().zip(tcgetattr(&self.pty.slave).ok()))
                .is_some_and(|(found, now)| modes::have_same_flags(&found, &now));
            // In the background, leave the modes alone: the shell controls them.
            if was_raw && !is_as_found && super::controlling::is_in_foreground() {
                modes::copy(&self.pty.slave, &self.pty.terminal)?;
            }
            return Ok(());
        }
        if !was_raw {
            modes::copy(&self.pty.terminal, &self.pty.slave)?;
        }
        self.pty.resize()?;
        let mut modes = tcgetattr(&self.pty.terminal)?;
        // A Ctrl-D that was typed ahead would turn into a NUL in raw mode.
        while modes.local_modes.contains(LocalModes::ICANON) && self.typed.len() < CHUNK {
            match self.read_input() {
                Some(0) => self.typed.push(modes.special_codes[SpecialCodeIndex::VEOF]),
                Some(_) => {}
                None => break,
            }
        }
        let found = modes.clone();
        modes.make_raw();
        // The next command of a pipeline, such as `tee`, writes to the terminal too.
        if !self.pty.descriptors.contains(&libc::STDOUT_FILENO) {
            modes.output_modes = found.output_modes;
        }
        if modes::have_same_flags(&found, &modes) {
            self.found_raw = self.found_raw.take().or((!was_raw).then_some(found));
            return Ok(());
        }
        modes::set(&self.pty.terminal, &modes)
    }
}
