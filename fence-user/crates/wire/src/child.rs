//! The one kind of child that fence forks to do a job of its own.
//!
//! A child has a name, a typed channel to its parent, and only the descriptors that it was given.
//! It blocks every signal, so one that is meant for the job does not end it. It ends when its channel
//! closes, which also happens if the parent is killed.

use std::ffi::CStr;
use std::io;
use std::net::Shutdown;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};

use anyhow::Result;
use fence_sys::fd::{self, Stream};
use rustix::io::retry_on_intr;
use rustix::process::{
    Pid, PidfdFlags, Signal, WaitId, WaitIdOptions, pidfd_open, pidfd_send_signal, waitid,
};

use crate::channel::{self, Channel};

/// A child that is yet to be forked.
pub struct Fork {
    name: &'static CStr,
    descriptors: Vec<RawFd>,
    keeps_stderr: bool,
}

/// The parent's handle to a child, to which it sends `Out` and from which it receives `In`.
/// Dropping it closes the channel, and waits for the child to exit.
pub struct Child<Out, In> {
    pid: Pid,
    /// Unlike the pid, this cannot come to mean another process once the child has been reaped.
    pidfd: OwnedFd,
    channel: Channel<Out, In>,
}

impl Fork {
    /// `name` is what `ps` shows. The kernel keeps 15 bytes of it.
    pub fn named(name: &'static CStr) -> Self {
        Self {
            name,
            descriptors: Vec::new(),
            keeps_stderr: false,
        }
    }

    /// Leaves these descriptors open in the child.
    pub fn keeping(mut self, descriptors: impl IntoIterator<Item = RawFd>) -> Self {
        self.descriptors.extend(descriptors);
        self
    }

    /// Leaves standard error as it is. Otherwise all three streams become `/dev/null`, so that the
    /// caller's pipes close when the job closes them.
    pub fn keeping_stderr(mut self) -> Self {
        self.keeps_stderr = true;
        self
    }

    /// Forks a child that calls `serve` with its end of the channel, and then exits. `serve` must
    /// return once the channel has closed. Fails in a process with more than one thread.
    pub fn start<Out, In>(
        self,
        serve: impl FnOnce(Channel<In, Out>) -> Result<()>,
    ) -> io::Result<Child<Out, In>> {
        let (channel, to_parent) = channel::pair()?;
        let pid = fence_sys::process::fork(|| self.run(to_parent, serve))?;
        Ok(Child {
            pid,
            pidfd: pidfd_open(pid, PidfdFlags::empty())?,
            channel,
        })
    }

    /// Like [`Self::start`], for a child that this process's `wait` must not count. Nothing reaps
    /// it, so this is only for the first process of a PID namespace, whose exit ends it.
    pub fn start_unwaited<Out, In>(
        self,
        serve: impl FnOnce(Channel<In, Out>) -> Result<()>,
    ) -> io::Result<Channel<Out, In>> {
        let (channel, to_parent) = channel::pair()?;
        fence_sys::process::fork_unwaited(|| self.run(to_parent, serve))?;
        Ok(channel)
    }

    /// Forks a child that is to outlive this process. It has no channel, and a session of its own.
    pub fn start_detached(self, work: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
        let live = || -> Result<()> {
            self.leave_parent()?;
            rustix::process::setsid()?;
            Ok(work()?)
        };
        fence_sys::process::fork(|| i32::from(live().is_err()))?;
        Ok(())
    }

    /// The whole life of the child. Returns its exit status.
    fn run<Out, In>(
        mut self,
        to_parent: Channel<In, Out>,
        serve: impl FnOnce(Channel<In, Out>) -> Result<()>,
    ) -> i32 {
        self.descriptors.push(to_parent.as_raw_fd());
        match self.leave_parent().and_then(|()| serve(to_parent)) {
            Ok(()) => 0,
            Err(_) => 1,
        }
    }

    fn leave_parent(&self) -> Result<()> {
        fence_sys::signal::block_all();
        rustix::thread::set_name(self.name)?;
        fd::keep_only(&self.descriptors)?;
        if self.keeps_stderr {
            fd::release_streams(&[Stream::Input, Stream::Output])?;
        } else {
            fd::release_standard_streams()?;
        }
        Ok(())
    }
}

impl<Out, In> Child<Out, In> {
    pub fn pid(&self) -> Pid {
        self.pid
    }

    pub fn channel(&self) -> &Channel<Out, In> {
        &self.channel
    }

    /// Does nothing if the child has exited.
    pub fn signal(&self, signal: Signal) {
        let _ = pidfd_send_signal(&self.pidfd, signal);
    }
}

impl<Out, In> Drop for Child<Out, In> {
    fn drop(&mut self) {
        let _ = self.channel.stream().shutdown(Shutdown::Both);
        let changes = WaitIdOptions::EXITED | WaitIdOptions::STOPPED;
        let wait = || waitid(WaitId::PidFd(self.pidfd.as_fd()), changes);
        // A stopped child would never see that its channel has closed.
        while retry_on_intr(wait).is_ok_and(|change| change.is_some_and(|it| it.stopped())) {
            self.signal(Signal::CONT);
        }
    }
}
