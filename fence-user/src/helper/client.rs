//! Starts a helper, by fork when already root and through sudo otherwise.

use std::cell::Cell;
use std::io::{Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid, waitpid};
use nix::unistd::{self, Pid, Uid};
use rustix::net::sockopt::socket_peercred;
use rustix::process::{PidfdFlags, pidfd_open};

use super::caller::Caller;
use super::protocol::{Reply, Request};
use super::{diagnosis, serve};
use crate::channel::{self, Channel, readable};
use crate::dns::HostFiles;
use crate::identity::Identity;
use crate::{sys, terminal};

/// How often a helper that has not answered is looked at, and for how long in all.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(120);
/// After this long, the user is told what sudo is likely to be waiting for.
const SLOW_SUDO: Duration = Duration::from_secs(2);

/// The supervisor's hold on its helper. Dropping it ends the job, and waits for the clean-up.
pub struct Helper {
    channel: Channel<Request, Reply>,
    pid: Pid,
    /// sudo, or the ticket, either of which exits as soon as the helper is on its own.
    starter: Option<Child>,
    is_given_up: Cell<bool>,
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
            is_given_up: Cell::new(false),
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
        let mut started = Self::start(quiet.stderr(Stdio::piped()), explain_slow_sudo);
        if started.is_err() && in_foreground {
            started = Self::start(
                &mut sudo(&["-p", "fence needs root to set up. Password for %p: "]),
                || {},
            );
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
            helper = Self::start(&mut command, || {})
                .context("cannot start the helper on this terminal")?;
            ensure!(
                matches!(helper.receive()?.0, Reply::Hello),
                "the helper is in another session"
            );
        }
        Ok(helper)
    }

    /// Runs `command` and waits for it to call back. sudo closes descriptors and may put pipes in
    /// place of the standard ones, so the helper is told the name of a socket instead.
    fn start(command: &mut Command, if_slow: fn()) -> Result<Self> {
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
        if readable([listener.as_fd(), exit.as_fd()], Some(SLOW_SUDO)) == [false; 2] {
            if_slow();
        }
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
                    is_given_up: Cell::new(false),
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

    /// The next reply but for log lines. A failure that the helper reports is an error.
    pub fn receive(&self) -> Result<(Reply, Vec<OwnedFd>)> {
        loop {
            self.wait_for_reply()?;
            match self
                .channel
                .receive_with()
                .map_err(|_| self.cause_of_death())?
            {
                (Reply::Failed(why), _) => bail!(why),
                (Reply::Log(line), _) => tracing::debug!(target: "kernel", "{line}"),
                reply => return Ok(reply),
            }
        }
    }

    /// Waits until the helper has said something or ended, unless it is stopped or stuck.
    fn wait_for_reply(&self) -> Result<()> {
        let (pid, deadline) = (self.pid, Instant::now() + PATIENCE);
        while !readable([self.channel.as_fd()], Some(CHECK_INTERVAL))[0] {
            let stat = procfs::process::Process::new(pid.as_raw()).and_then(|helper| helper.stat());
            let is_stopped = stat.is_ok_and(|stat| matches!(stat.state, 'T' | 't'));
            // Only root may continue it.
            let problem = if is_stopped && kill(pid, Signal::SIGCONT).is_err() {
                format!("is stopped: let it finish with `sudo kill -CONT {pid}`")
            } else if Instant::now() > deadline {
                format!("does not answer: end it with `sudo kill -KILL {pid}`")
            } else {
                continue;
            };
            self.is_given_up.set(true);
            bail!("fence's root helper {problem}");
        }
        Ok(())
    }

    fn cause_of_death(&self) -> anyhow::Error {
        match waitid(
            Id::Pid(self.pid),
            WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT,
        ) {
            Ok(WaitStatus::Signaled(_, Signal::SIGSYS, _)) => {
                anyhow!(diagnosis::confinement(&[diagnosis::SECCOMP]))
            }
            _ => anyhow!("the helper has ended, and the next run will clean up after it"),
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

    /// Sends [`Request::Finish`] or [`Request::Leave`], and waits until that is done.
    pub fn finish(&self, request: &Request) -> Result<()> {
        // If the helper has ended, reading will say so.
        let _ = self.send(request, &[]);
        while !matches!(self.receive()?.0, Reply::Finished) {}
        Ok(())
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        let _ = self.channel.stream().shutdown(std::net::Shutdown::Write);
        self.reap_starter();
        while !self.is_given_up.get() && self.receive().is_ok() {}
        if !self.is_given_up.get() {
            let _ = waitpid(self.pid, None);
        }
    }
}

/// sudo looks up this host's name at every start, and waits for DNS unless the hosts file has it.
fn explain_slow_sudo() {
    let name = unistd::gethostname().unwrap_or_default();
    let name = crate::printable::printable(&name.to_string_lossy()).to_string();
    let hosts = HostFiles::of_host().hosts();
    let cause = match name
        .parse()
        .is_ok_and(|name| hosts.addresses(&name).is_empty())
    {
        true => format!(
            ", which looks up this host's name; to spare it that, add `127.0.1.1 {name}` to /etc/hosts"
        ),
        false => "; `sudo -n true` shows whether it is slow by itself".into(),
    };
    let _ = writeln!(std::io::stderr(), "fence: waiting for sudo{cause}");
}

fn user_name() -> String {
    let user = unistd::User::from_uid(Uid::current()).ok().flatten();
    user.map_or_else(|| format!("#{}", Uid::current()), |user| user.name)
}
