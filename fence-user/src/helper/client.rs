//! Starts a helper, by fork when already root and through sudo otherwise.

use std::io::{Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, anyhow, bail, ensure};
use nix::sys::wait::waitpid;
use nix::unistd::{self, Pid, Uid};
use rustix::net::sockopt::socket_peercred;
use rustix::process::{PidfdFlags, pidfd_open};

use super::caller::Caller;
use super::protocol::{Reply, Request};
use super::serve;
use crate::channel::{self, Channel, readable};
use crate::identity::Identity;
use crate::{sys, terminal};

/// The supervisor's hold on its helper. Dropping it ends the job, and waits for the clean-up.
pub struct Helper {
    channel: Channel<Request, Reply>,
    pid: Pid,
    /// sudo, or the ticket, either of which exits as soon as the helper is on its own.
    starter: Option<Child>,
}

impl Helper {
    /// Forks a helper from this process, which is root, for a job that will run as `identity`.
    pub fn fork(identity: Identity) -> Result<Self> {
        let (near, far) = channel::pair()?;
        let pid = sys::process::fork(|| {
            sys::signal::block_all();
            serve::main(far, &Caller::in_process(identity))
        })?;
        let helper = Self {
            channel: near,
            pid,
            starter: None,
        };
        helper.receive()?;
        Ok(helper)
    }

    /// Starts a helper through sudo. Only a caller in a terminal's foreground is asked for a password.
    pub fn through_sudo() -> Result<Self> {
        // The helper leaves sudo behind and becomes a child of this process, which can wait for it.
        nix::sys::prctl::set_child_subreaper(true)?;
        let program = std::env::current_exe().context("cannot find fence's own program")?;
        let sudo = |flags: &[&str]| {
            let mut sudo = Command::new("sudo");
            sudo.args(flags).arg("--").arg(&program).arg("helper");
            sudo
        };
        let in_foreground = terminal::is_in_foreground();
        let mut quiet = sudo(&["-n"]);
        if in_foreground && unistd::getpgrp().as_raw() != 0 {
            // In the foreground, a sudo that adds a pty would swallow what has been typed ahead.
            quiet.process_group(0);
        }
        let mut started = Self::start(quiet.stderr(Stdio::piped()));
        if started.is_err() && in_foreground {
            started = Self::start(&mut sudo(&[
                "-p",
                "fence needs root to set up. Password for %p: ",
            ]));
        }
        let mut helper = started.map_err(|error| {
            anyhow!(
                "cannot get root through sudo: {error:#}\n  For unattended use, add this to sudoers, \
                 for a copy of fence that only root can write:\n    {} ALL=(root) NOPASSWD: {} helper",
                user_name(),
                program.display()
            )
        })?;
        if let (Reply::Ticket, fds) = helper.receive()? {
            let ticket = fds.first().context("the helper sent no ticket")?;
            let mut command = Command::new(format!("/proc/self/fd/{}", ticket.as_raw_fd()));
            command
                .arg0("fence")
                .arg("helper")
                .env_clear()
                .stderr(Stdio::piped());
            helper =
                Self::start(&mut command).context("cannot start the helper on this terminal")?;
            ensure!(
                matches!(helper.receive()?.0, Reply::Hello),
                "the helper is in another session"
            );
        }
        Ok(helper)
    }

    /// Runs `command` and waits for it to call back. sudo closes descriptors and may put pipes in
    /// place of the standard ones, so the helper is told the name of a socket instead.
    fn start(command: &mut Command) -> Result<Self> {
        let name = format!("fence/helper/{:032x}", fastrand::u128(..));
        let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name)?)?;
        let (input, mut to_input) = std::io::pipe()?;
        writeln!(to_input, "{name}")?;
        drop(to_input);
        let spawned = command.stdin(input).stdout(Stdio::null()).spawn();
        let mut child =
            spawned.with_context(|| format!("cannot run {:?}", command.get_program()))?;
        let exit = pidfd_open(
            rustix::process::Pid::from_child(&child),
            PidfdFlags::empty(),
        )?;
        // The helper connects before its starter exits.
        while readable([listener.as_fd(), exit.as_fd()], None)[0] {
            let (stream, _) = listener.accept()?;
            if socket_peercred(&stream)?.uid.is_root() {
                let channel: Channel<(), i32> = stream.into();
                let pid = Pid::from_raw(channel.receive().context("the helper ended at once")?);
                return Ok(Self {
                    channel: channel.retype(),
                    pid,
                    starter: Some(child),
                });
            }
        }
        let mut complaint = String::new();
        if let Some(mut stderr) = child.stderr.take() {
            stderr.read_to_string(&mut complaint)?;
        }
        let status = child.wait()?;
        bail!(if complaint.is_empty() {
            status.to_string()
        } else {
            complaint.trim().to_owned()
        })
    }

    pub fn send(&self, request: &Request, fds: &[BorrowedFd]) -> Result<()> {
        self.channel
            .send_with(request, fds)
            .context("the helper has ended")
    }

    /// The next reply. A failure that the helper reports is an error.
    pub fn receive(&self) -> Result<(Reply, Vec<OwnedFd>)> {
        match self
            .channel
            .receive_with()
            .context("the helper has ended")?
        {
            (Reply::Failed(why), _) => bail!(why),
            reply => Ok(reply),
        }
    }

    /// A second handle on the channel, for the runtime to watch.
    pub fn watch(&self) -> Result<Channel<Request, Reply>> {
        Ok(self.channel.stream().try_clone()?.into())
    }

    /// Waits for sudo to exit, and so to leave the terminal alone.
    pub fn reap_starter(&mut self) {
        if let Some(mut starter) = self.starter.take() {
            let _ = starter.wait();
        }
    }

    /// Ends the job and removes its cgroup, or detaches.
    pub fn finish(&self) -> Result<()> {
        self.send(&Request::Finish, &[])?;
        while !matches!(self.receive()?.0, Reply::Finished) {}
        Ok(())
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        let _ = self.channel.stream().shutdown(std::net::Shutdown::Both);
        self.reap_starter();
        let _ = waitpid(self.pid, None);
    }
}

fn user_name() -> String {
    let user = unistd::User::from_uid(Uid::current()).ok().flatten();
    user.map_or_else(|| format!("#{}", Uid::current()), |user| user.name)
}
