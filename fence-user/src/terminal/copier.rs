//! The thread that copies between the job's pty and the caller's terminal.

use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsFd;

use fence_sys::terminal::push_input;
use fence_wire::channel::Channel;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::termios::{LocalModes, SpecialCodeIndex, Termios, tcgetattr};
use serde::{Deserialize, Serialize};

use super::output::{CHUNK, show_output};
use super::pty::Pty;
use super::{controlling, modes};

/// More than a pty can buffer. The bound keeps a job that writes endlessly from delaying a mode
/// change.
const MAX_FLUSHED_CHUNKS: usize = 64;

/// Who gets what the user types.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Input {
    ToJob,
    /// fence leaves it unread.
    ToShell,
}

#[derive(Serialize, Deserialize)]
pub enum Order {
    SetInput(Input),
    Resize,
    /// The command has exited, so the input that it left unread is the shell's.
    ReturnInput,
    /// End the thread, and leave the pty open.
    Release,
}

/// The reply to each [`Order`].
#[derive(Serialize, Deserialize)]
pub struct Done;

pub struct Copier {
    pty: Pty,
    /// Whether the caller's terminal has been put in raw mode. The pty then holds the modes to
    /// restore.
    is_raw: bool,
    /// The terminal's modes, if they were raw already. Another relay may have made them so, and will
    /// undo that.
    found_raw: Option<Termios>,
    is_reading: bool,
    /// Input that the pty has not taken yet.
    typed: Vec<u8>,
}

impl Copier {
    pub fn new(pty: Pty) -> Self {
        Self {
            pty,
            is_raw: false,
            found_raw: None,
            is_reading: false,
            typed: Vec::new(),
        }
    }

    /// Returns the pty after [`Order::Release`]. Any other end closes its master, which hangs it up.
    pub fn run(mut self, orders: &Channel<Done, Order>) -> Option<Pty> {
        self.copy_until_released(orders).ok()?;
        Some(self.pty)
    }

    fn copy_until_released(&mut self, orders: &Channel<Done, Order>) -> io::Result<()> {
        loop {
            let mut from_terminal = PollFlags::empty();
            from_terminal.set(PollFlags::IN, self.is_reading && self.typed.is_empty());
            let mut from_master = PollFlags::IN;
            from_master.set(PollFlags::OUT, !self.typed.is_empty());
            let mut polled = [
                PollFd::new(orders, PollFlags::IN),
                PollFd::new(&self.pty.terminal, from_terminal),
                PollFd::new(&self.pty.master, from_master),
            ];
            rustix::io::retry_on_intr(|| poll(&mut polled, None))?;
            let [order_events, terminal_events, _] = polled.map(|polled| polled.revents());
            if terminal_events.intersects(PollFlags::HUP | PollFlags::ERR) {
                return Err(io::Error::other("the terminal has hung up"));
            }
            if terminal_events.contains(PollFlags::IN) {
                self.read_input();
            }
            if !self.typed.is_empty() {
                let taken = self.pty.master.write(&self.typed).unwrap_or(0);
                self.typed.drain(..taken);
            }
            show_output(&self.pty.master, &self.pty.terminal)?;
            if !order_events.is_empty() {
                match orders.receive()? {
                    Order::SetInput(Input::ToJob) => self.start_input()?,
                    Order::SetInput(Input::ToShell) => self.stop_input()?,
                    Order::ReturnInput => self.return_input()?,
                    Order::Resize => self.pty.resize()?,
                    Order::Release => return orders.send(&Done),
                }
                orders.send(&Done)?;
            }
        }
    }

    /// Puts the terminal in raw mode, and starts to read it. Its modes are copied to the pty now and
    /// back in [`Self::stop_input`], so that `stty` in the job has the same effect as without fence.
    fn start_input(&mut self) -> io::Result<()> {
        self.flush_output()?;
        let was_raw = self.is_raw;
        self.is_raw = true;
        self.is_reading = true;
        if !was_raw {
            modes::copy(&self.pty.terminal, &self.pty.slave)?;
        }
        self.pty.resize()?;
        let found = tcgetattr(&self.pty.terminal)?;
        if found.local_modes.contains(LocalModes::ICANON) {
            self.read_typed_ahead(found.special_codes[SpecialCodeIndex::VEOF]);
        }
        let mut raw = found.clone();
        raw.make_raw();
        // The next command of a pipeline, such as `tee`, writes to the terminal too.
        if !self.pty.descriptors().contains(&libc::STDOUT_FILENO) {
            raw.output_modes = found.output_modes;
        }
        if !modes::have_same_flags(&found, &raw) {
            return modes::set(&self.pty.terminal, &raw);
        }
        if !was_raw {
            self.found_raw = Some(found);
        }
        Ok(())
    }

    fn stop_input(&mut self) -> io::Result<()> {
        self.flush_output()?;
        let was_raw = self.is_raw;
        self.is_raw = false;
        self.is_reading = false;
        let is_as_found = match (self.found_raw.take(), tcgetattr(&self.pty.slave)) {
            (Some(found), Ok(now)) => modes::have_same_flags(&found, &now),
            _ => false,
        };
        // In the background, leave the modes alone: the shell controls them.
        if was_raw && !is_as_found && controlling::is_in_foreground() {
            modes::copy(&self.pty.slave, &self.pty.terminal)?;
        }
        Ok(())
    }

    /// Puts what the job has not read back in the caller's terminal. That is still raw, so it does not
    /// echo the input a second time.
    fn return_input(&mut self) -> io::Result<()> {
        if !self.is_raw || !controlling::is_in_foreground() {
            return Ok(());
        }
        self.is_reading = false;
        let mut unread = self.pty.take_unread_input()?;
        unread.append(&mut self.typed);
        if unread.is_empty() {
            return Ok(());
        }
        // What has been typed since must come after it.
        self.read_input();
        unread.append(&mut self.typed);
        for byte in unread {
            if push_input(self.pty.terminal.as_fd(), byte).is_err() {
                break;
            }
        }
        Ok(())
    }

    fn flush_output(&self) -> io::Result<()> {
        for _ in 0..MAX_FLUSHED_CHUNKS {
            if !show_output(&self.pty.master, &self.pty.terminal)? {
                break;
            }
        }
        Ok(())
    }

    /// Reads the lines that are waiting, since a Ctrl-D among them would turn into a NUL in raw mode.
    fn read_typed_ahead(&mut self, end_of_file: u8) {
        while self.typed.len() < CHUNK {
            match self.read_input() {
                Some(0) => self.typed.push(end_of_file),
                Some(_) => {}
                None => break,
            }
        }
    }

    /// Returns the number of bytes read, or `None` if there were none to read.
    fn read_input(&mut self) -> Option<usize> {
        let mut buffer = [0; CHUNK];
        match self.pty.terminal.read(&mut buffer) {
            Ok(length) => {
                self.typed.extend(&buffer[..length]);
                Some(length)
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => None,
            // The shell has put fence in the background.
            Err(_) => {
                self.is_reading = false;
                None
            }
        }
    }
}
