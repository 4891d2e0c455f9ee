//! Starts the root helper and talks to it. Root forks one. A user runs the set-user-ID `fence-helper`
//! if they may, and otherwise `sudo fence helper`.

use std::cell::Cell;
use std::io::{Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use fence_helper::diagnosis;
use fence_sys::identity::Identity;
use fence_sys::program;
use fence_wire::channel::{Channel, readable};
use fence_wire::helper::{Reply, Request, SOCKET_PREFIX, VERSION};
use nix::sys::signal::Signal;
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid, waitpid};
use nix::unistd::{self, Pid, Uid};
use rustix::net::sockopt::socket_peercred;
use rustix::process::{PidfdFlags, pidfd_open};

use crate::net::dns::HostFiles;
use crate::terminal;

/// How often to check on a helper that has not replied, and how long to wait in total.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
const REPLY_TIMEOUT: Duration = Duration::from_secs(120);
/// After this long, the user is told what sudo is likely to be waiting for.
const SLOW_SUDO: Duration = Duration::from_secs(2);

/// The supervisor's handle to its helper. Dropping it ends the job, and waits for the clean-up.
pub struct Helper {
    channel: Channel<Request, Reply>,
    pid: Pid,
    /// Whether the job can have this process's controlling terminal.
    pub shares_session: bool,
    /// sudo or `fence-helper`, which exits as soon as the helper has detached from it.
    starter: Option<Child>,
    is_given_up: Cell<bool>,
}

impl Helper {
    /// Forks a helper from this process, which is root, for a job that will run as `identity`.
    pub fn fork(identity: Identity) -> Result<Self> {
        Self::handshake(fence_helper::fork(identity)?, None)
    }

    /// Starts a helper for a user who is not root.
    pub fn spawn() -> Result<Self> {
        // The helper outlives the process that starts it. As a subreaper, this process then becomes
        // its parent and can wait for it.
        nix::sys::prctl::set_child_subreaper(true)?;
        let program = std::env::current_exe().context("cannot find fence's own program")?;
        let installed = program.with_file_name("fence-helper");
        if !gives_root(&installed) {
            return Self::through_sudo(&program, &installed);
        }
        let mut command = program::command_at(&installed);
        Self::start(command.env_clear().stderr(Stdio::piped()), || {})
            .with_context(|| format!("cannot start {}", installed.display()))
    }

    fn handshake(channel: Channel<Request, Reply>, starter: Option<Child>) -> Result<Self> {
        let hello = match channel.receive().context("the helper ended at once")? {
            Reply::Hello(hello) => hello,
            Reply::Failed(why) => bail!(why),
            _ => bail!("the helper answered out of turn"),
        };
        ensure!(
            hello.version == VERSION,
            "the helper is version {}, and fence is {VERSION}: install both from one release",
            hello.version
        );
        Ok(Self {
            channel,
            pid: Pid::from_raw(hello.pid),
            shares_session: hello.shares_session,
            starter,
            is_given_up: Cell::new(false),
        })
    }

    /// Starts the helper with sudo. Prompts for a password only in a terminal's foreground.
    fn through_sudo(program: &Path, installed: &Path) -> Result<Self> {
        let found =
            program::find("sudo").context("cannot get root: install sudo, or fence's package")?;
        let sudo = |flags: &[&str]| {
            let mut sudo = program::command_at(&found);
            sudo.args(flags).arg("--").arg(program).arg("helper");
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
        started.map_err(|error| {
            let user = user_name();
            let by_group = match is_set_user_id(installed) && !can_execute(installed) {
                true => format!("\n  To need no sudo, join the group and log in again: sudo usermod -aG fence {user}"),
                false => String::new(),
            };
            anyhow!(
                "cannot get root through sudo: {error:#}{by_group}\n  For unattended use, add this to sudoers, \
                 for a copy of fence that only root can write:\n    {user} ALL=(root) NOPASSWD: {} helper",
                program.display()
            )
        })
    }

    /// Runs `command` and waits for the helper to connect back. sudo closes descriptors and may
    /// replace the standard ones with pipes, so the helper is given a socket name, not a socket.
    fn start(command: &mut Command, if_slow: fn()) -> Result<Self> {
        let name = format!("{SOCKET_PREFIX}{:032x}", fastrand::u128(..));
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
                return Self::handshake(stream.into(), Some(child));
            }
        }
        let mut error_output = String::new();
        if let Some(mut stderr) = child.stderr.take() {
            stderr.read_to_string(&mut error_output)?;
        }
        let status = child.wait()?;
        bail!(if error_output.is_empty() {
            status.to_string()
        } else {
            error_output.trim().to_owned()
        })
    }

    pub fn send(&self, request: &Request, fds: &[BorrowedFd]) -> Result<()> {
        self.channel
            .send_with(request, fds)
            .context("the helper has ended")
    }

    /// The next reply other than a log line. A failure that the helper reports becomes an error.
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

    /// Waits until the helper replies or exits. Fails if it is stopped or takes too long.
    fn wait_for_reply(&self) -> Result<()> {
        let (pid, deadline) = (self.pid, Instant::now() + REPLY_TIMEOUT);
        while !readable([self.channel.as_fd()], Some(CHECK_INTERVAL))[0] {
            let stat = procfs::process::Process::new(pid.as_raw()).and_then(|helper| helper.stat());
            let is_stopped = stat.is_ok_and(|stat| matches!(stat.state, 'T' | 't'));
            let problem = if is_stopped {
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

    /// Waits for sudo to exit, after which it no longer touches the terminal.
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

/// Whether running `program` would give this process's child root.
fn gives_root(program: &Path) -> bool {
    let honours_the_bit = rustix::fs::statvfs(program)
        .is_ok_and(|mount| !mount.f_flag.contains(rustix::fs::StatVfsMountFlags::NOSUID));
    is_set_user_id(program)
        && can_execute(program)
        && honours_the_bit
        && rustix::thread::no_new_privs() == Ok(false)
}

fn is_set_user_id(program: &Path) -> bool {
    (program.metadata()).is_ok_and(|file| file.uid() == 0 && file.mode() & libc::S_ISUID != 0)
}

fn can_execute(program: &Path) -> bool {
    rustix::fs::access(program, rustix::fs::Access::EXEC_OK).is_ok()
}

/// sudo looks up this host's name at every start, and waits for DNS unless the hosts file has it.
fn explain_slow_sudo() {
    let name = unistd::gethostname().unwrap_or_default();
    let name = fence_core::printable::printable(&name.to_string_lossy()).to_string();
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
