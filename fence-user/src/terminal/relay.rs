//! Controls the thread that copies between the job's pty and the caller's terminal.

use std::cell::Cell;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::thread::JoinHandle;

use anyhow::Result;
use fence_wire::channel::{self, Channel};

use super::copier::{Copier, Done, Input, Order};
use super::output::show_remaining;
use super::pty::Pty;

/// Dropping it flushes the remaining output and restores the terminal.
pub struct PtyRelay {
    orders: Channel<Order, Done>,
    input: Cell<Input>,
    /// fence's original standard error, saved while that is redirected to the pty.
    stderr: Option<OwnedFd>,
    copier: Option<JoinHandle<Option<Pty>>>,
}

impl PtyRelay {
    /// Starts the thread. fence's own messages go through the pty too, so that they keep their place
    /// among the job's and get its line endings.
    pub fn start(pty: Pty) -> Result<Self> {
        let (orders, from_relay) = channel::pair()?;
        let mut stderr = None;
        if pty.descriptors().contains(&libc::STDERR_FILENO) {
            stderr = Some(io::stderr().as_fd().try_clone_to_owned()?);
            rustix::stdio::dup2_stderr(pty.slave())?;
        }
        // The relay exists before the thread, so that dropping it restores standard error if the
        // thread cannot start.
        let mut relay = Self {
            orders,
            input: Cell::new(Input::ToShell),
            stderr,
            copier: None,
        };
        let copy = move || Copier::new(pty).run(&from_relay);
        relay.copier = Some(std::thread::Builder::new().spawn(copy)?);
        Ok(relay)
    }

    /// Returns once the job's output so far is on the screen.
    pub fn set_input(&self, input: Input) {
        self.input.set(input);
        self.order(&Order::SetInput(input));
    }

    /// Call it when the command has exited. Gives the shell the terminal, and what the job left unread.
    pub fn end_input(&self) {
        self.order(&Order::ReturnInput);
        self.set_input(Input::ToShell);
    }

    pub fn input(&self) -> Input {
        self.input.get()
    }

    pub fn resize(&self) {
        self.order(&Order::Resize);
    }

    /// Ends the relay without hanging the pty up, so that a command's background jobs can go on
    /// writing to the terminal.
    pub fn release(mut self) -> Result<()> {
        self.set_input(Input::ToShell);
        self.order(&Order::Release);
        let copier = self.copier.take();
        // This also points standard error away from the pty.
        drop(self);
        if let Some(copier) = copier
            && let Ok(Some(pty)) = copier.join()
        {
            drop(pty.slave);
            show_remaining(&pty.master, &pty.terminal)?;
        }
        Ok(())
    }

    /// Ignores errors: they occur only after a hang-up, when there is nothing left to do.
    fn order(&self, order: &Order) {
        if self.orders.send(order).is_ok() {
            let _ = self.orders.receive();
        }
    }
}

impl Drop for PtyRelay {
    fn drop(&mut self) {
        if let Some(stderr) = &self.stderr {
            let _ = rustix::stdio::dup2_stderr(stderr);
        }
        self.set_input(Input::ToShell);
    }
}
