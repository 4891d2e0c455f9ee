//! Starts the helper's process. Root forks one. A user runs the set-user-ID `fence-helper` if they may,
//! and otherwise `sudo fence helper`.

use std::io::{Read, Write};
use std::os::fd::AsFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use fence_sys::identity::Identity;
use fence_sys::program;
use fence_wire::channel::readable;
use fence_wire::helper::{SOCKET_PREFIX, ToHelper};
use nix::unistd::{self, Uid};
use rustix::net::sockopt::socket_peercred;
use rustix::process::{PidfdFlags, pidfd_open};

use crate::net::dns::HostFiles;
use crate::terminal;

/// After this long, the user is told what sudo is likely to be waiting for.
const SLOW_SUDO: Duration = Duration::from_secs(2);

/// A helper that has yet to say hello.
pub(super) struct Connection {
    pub first_socket: ToHelper,
    /// sudo or `fence-helper`, which exits as soon as the helper has detached from it.
    pub starter: Option<Child>,
}

/// Forks a helper from this process, which is root, for a job that will run as `identity`.
pub(super) fn fork(identity: Identity) -> Result<Connection> {
    Ok(Connection {
        first_socket: fence_helper::fork(identity)?,
        starter: None,
    })
}

/// Starts a helper for a user who is not root.
pub(super) fn spawn(meanwhile: fn()) -> Result<Connection> {
    // The helper outlives the process that starts it. As a subreaper, this process then becomes
    // its parent and can wait for it.
    nix::sys::prctl::set_child_subreaper(true)?;
    let program = std::env::current_exe().context("cannot find fence's own program")?;
    let installed = program.with_file_name("fence-helper");
    if !gives_root(&installed) {
        return through_sudo(&program, &installed, meanwhile);
    }
    let mut command = program::bare_command(&installed);
    start(command.stderr(Stdio::piped()), meanwhile, || {})
        .with_context(|| format!("cannot start {}", installed.display()))
}

/// Starts the helper with sudo. Prompts for a password only in a terminal's foreground.
fn through_sudo(program: &Path, installed: &Path, meanwhile: fn()) -> Result<Connection> {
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
    let mut started = start(quiet.stderr(Stdio::piped()), meanwhile, explain_slow_sudo);
    if started.is_err() && in_foreground {
        started = start(
            &mut sudo(&["-p", "fence needs root to set up. Password for %p: "]),
            || {},
            || {},
        );
    }
    started.map_err(|error| sudo_failure(&error, program, installed))
}

fn sudo_failure(error: &anyhow::Error, program: &Path, installed: &Path) -> anyhow::Error {
    let user = user_name();
    let mut by_group = String::new();
    if is_set_user_id(installed) && !can_execute(installed) {
        by_group = format!(
            "\n  To need no sudo, join the group and log in again: sudo usermod -aG fence {user}"
        );
    }
    anyhow!(
        "cannot get root through sudo: {error:#}{by_group}\n  For unattended use, add this to sudoers, \
         for a copy of fence that only root can write:\n    {user} ALL=(root) NOPASSWD: {} helper",
        program.display()
    )
}

/// Runs `command` and waits for the helper to connect back. sudo closes descriptors and may
/// replace the standard ones with pipes, so the helper is given a socket name, not a socket.
fn start(command: &mut Command, meanwhile: fn(), if_slow: fn()) -> Result<Connection> {
    let name = format!("{SOCKET_PREFIX}{:032x}", fastrand::u128(..));
    let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name)?)?;
    let (input, mut to_input) = std::io::pipe()?;
    writeln!(to_input, "{name}")?;
    drop(to_input);
    let spawned = command.stdin(input).stdout(Stdio::null()).spawn();
    let mut child = spawned.with_context(|| format!("cannot run {:?}", command.get_program()))?;
    let exit = pidfd_open(
        rustix::process::Pid::from_child(&child),
        PidfdFlags::empty(),
    )?;
    meanwhile();
    if readable([listener.as_fd(), exit.as_fd()], Some(SLOW_SUDO)) == [false; 2] {
        if_slow();
    }
    // The helper connects before its starter exits.
    while readable([listener.as_fd(), exit.as_fd()], None)[0] {
        let (stream, _) = listener.accept()?;
        if socket_peercred(&stream)?.uid.is_root() {
            return Ok(Connection {
                first_socket: stream.into(),
                starter: Some(child),
            });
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
    program
        .metadata()
        .is_ok_and(|file| file.uid() == 0 && file.mode() & libc::S_ISUID != 0)
}

fn can_execute(program: &Path) -> bool {
    rustix::fs::access(program, rustix::fs::Access::EXEC_OK).is_ok()
}

/// sudo looks up this host's name at every start, and waits for DNS unless the hosts file has it.
fn explain_slow_sudo() {
    let name = unistd::gethostname().unwrap_or_default();
    let name = fence_core::printable::printable(&name.to_string_lossy()).to_string();
    let hosts = HostFiles::of_host().hosts();
    let is_unlisted = name
        .parse()
        .is_ok_and(|name| hosts.addresses(&name).is_empty());
    let cause = if is_unlisted {
        format!(
            ", which looks up this host's name; to spare it that, add `127.0.1.1 {name}` to /etc/hosts"
        )
    } else {
        "; `sudo -n true` shows whether it is slow by itself".into()
    };
    let _ = writeln!(std::io::stderr(), "fence: waiting for sudo{cause}");
}

fn user_name() -> String {
    let user = unistd::User::from_uid(Uid::current()).ok().flatten();
    user.map_or_else(|| format!("#{}", Uid::current()), |user| user.name)
}
