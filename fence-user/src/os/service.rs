//! What systemd tells a service through its environment, and what the service tells systemd.

use std::env;
use std::ffi::{OsStr, OsString};
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd, RawFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::Duration;

use fence_core::warning::Warning;
use fence_sys::cgroup;
use fence_wire::jail_paths::NOTIFY_SOCKET;

const NOTIFY_VARIABLE: &str = "NOTIFY_SOCKET";
/// Variables that hold a pid. A process ignores the related settings unless that pid is its own.
const PID_VARIABLES: [&str; 3] = ["LISTEN_PID", "WATCHDOG_PID", "SYSTEMD_EXEC_PID"];
/// Removed from the job's environment: it identifies fence's process, and is optional.
const PIDFD_VARIABLE: &str = "LISTEN_PIDFDID";
const FIRST_PASSED: RawFd = 3;
const MAX_MESSAGE: usize = 4096;
const SEND_TIMEOUT: Duration = Duration::from_secs(1);

/// The notification keys relayed from the job, which only describe its own state. `MAINPID` would
/// be a pid in another namespace, and a descriptor stored with `FDSTORE` would be passed back to a
/// later run from outside the fence.
const RELAYED: [&str; 12] = [
    "BUSERROR",
    "ERRNO",
    "EXIT_STATUS",
    "EXTEND_TIMEOUT_USEC",
    "MONOTONIC_USEC",
    "READY",
    "RELOADING",
    "STATUS",
    "STOPPING",
    "VARLINKERROR",
    "WATCHDOG",
    "WATCHDOG_USEC",
];

/// Whether systemd started this very process for a unit.
pub fn is_main_process() -> bool {
    names_this_process("SYSTEMD_EXEC_PID")
}

/// Whether this is the main process of a unit of the system's manager, and not of a user's.
pub fn is_system_unit() -> bool {
    let is_users_manager = |part: &OsStr| part.as_bytes().starts_with(b"user@");
    is_main_process()
        && cgroup::of_process(None).is_ok_and(|path| !path.iter().any(is_users_manager))
}

/// Whether this is the main process of a unit whose standard error leads to the journal.
pub fn logs_to_journal() -> bool {
    let stderr = rustix::fs::fstat(io::stderr()).map(|it| format!("{}:{}", it.st_dev, it.st_ino));
    is_main_process() && stderr.is_ok_and(|id| env::var("JOURNAL_STREAM") == Ok(id))
}

/// Whether systemd has yet to finish the boot.
pub fn is_booting() -> bool {
    let asked = fence_sys::program::command("systemctl")
        .and_then(|mut systemctl| systemctl.arg("is-system-running").output());
    asked.is_ok_and(|output| matches!(output.stdout.trim_ascii(), b"initializing" | b"starting"))
}

/// How long the unit's watchdog waits for a sign of life.
pub fn watchdog_timeout() -> Option<Duration> {
    let microseconds = env::var("WATCHDOG_USEC").ok()?.parse().ok()?;
    Some(Duration::from_micros(microseconds))
}

/// The descriptors of socket activation, and those that the manager has kept from the last run.
pub fn passed_descriptors() -> Range<RawFd> {
    let count = env::var("LISTEN_FDS")
        .ok()
        .and_then(|count| count.parse::<u16>().ok());
    let count = count.filter(|_| names_this_process("LISTEN_PID"));
    FIRST_PASSED..FIRST_PASSED + RawFd::from(count.unwrap_or(0))
}

/// Adapts systemd's variables in `environment` for the command. Returns those that must be set to
/// the command's own pid.
pub fn adapt_environment(environment: &mut Vec<(OsString, OsString)>) -> Vec<OsString> {
    let own = PID_VARIABLES
        .into_iter()
        .filter(|name| names_this_process(name));
    let own: Vec<_> = own.map(OsString::from).collect();
    environment.retain(|(name, _)| !own.contains(name) && name != PIDFD_VARIABLE);
    for (name, value) in environment {
        if name == NOTIFY_VARIABLE && takes_notifications() {
            *value = NOTIFY_SOCKET.into();
        }
    }
    own
}

fn names_this_process(variable: &str) -> bool {
    env::var(variable).is_ok_and(|pid| pid.parse() == Ok(std::process::id()))
}

/// Whether a service manager takes this process's notifications.
pub fn takes_notifications() -> bool {
    manager_address().is_some()
}

fn manager_address() -> Option<SocketAddr> {
    let name = env::var_os(NOTIFY_VARIABLE)?;
    match name.as_bytes() {
        [b'@', name @ ..] => SocketAddr::from_abstract_name(name).ok(),
        [b'/', ..] => SocketAddr::from_pathname(name).ok(),
        _ => None,
    }
}

/// A service manager that takes notifications.
pub struct Manager(UnixDatagram);

impl Manager {
    /// Call it before dropping root, since the socket may be accessible only to root.
    pub fn connect(warnings: &mut Vec<Warning>) -> Option<Self> {
        let address = manager_address()?;
        let connect = || {
            let socket = UnixDatagram::unbound()?;
            socket.set_write_timeout(Some(SEND_TIMEOUT))?;
            socket.connect_addr(&address).map(|()| Self(socket))
        };
        match connect() {
            Ok(manager) => Some(manager),
            Err(error) => {
                warnings.push(Warning::SetUp(format!(
                    "cannot reach the service manager at ${NOTIFY_VARIABLE}: {error}"
                )));
                None
            }
        }
    }

    pub fn notify(&self, message: &[u8]) -> io::Result<()> {
        self.0.send(message).map(drop)
    }

    /// Has the manager hold `files` under `name`, and pass them to the unit's next run.
    pub fn keep(&self, name: &str, files: &[BorrowedFd]) -> io::Result<()> {
        let message = format!("FDSTORE=1\nFDPOLL=0\nFDNAME={name}");
        fence_sys::socket::send_with_files(self.0.as_fd(), message.as_bytes(), files)
    }

    pub fn stop_keeping(&self, name: &str) -> io::Result<()> {
        self.notify(format!("FDSTOREREMOVE=1\nFDNAME={name}").as_bytes())
    }

    /// Forwards the next notification queued on `socket`. It is sent from this process, which is
    /// the one that the manager accepts. Attached descriptors are closed, which also answers a
    /// `BARRIER`.
    pub fn relay_one(&self, socket: &OwnedFd) -> io::Result<()> {
        let mut buffer = [0; MAX_MESSAGE];
        let (length, _) = rustix::net::recv(socket, &mut buffer, rustix::net::RecvFlags::DONTWAIT)?;
        let message = relayed(&buffer[..length]);
        if !message.is_empty()
            && let Err(error) = self.notify(&message)
        {
            tracing::warn!("cannot notify the service manager: {error}");
        }
        Ok(())
    }
}

/// The lines of `message` that may be relayed. Splits at every byte that systemd treats as a line
/// end.
fn relayed(message: &[u8]) -> Vec<u8> {
    let is_relayed = |line: &&[u8]| {
        let value = |key: &&str| line.strip_prefix(key.as_bytes());
        RELAYED
            .iter()
            .filter_map(value)
            .any(|rest| rest.starts_with(b"="))
    };
    let lines = message.split(|byte| b"\n\r\0".contains(byte));
    Vec::from_iter(lines.filter(is_relayed)).join(&b'\n')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_jobs_own_state_is_relayed() {
        let message =
            b"READY=1\nMAINPID=1\nSTATUS=up\rNOTIFYACCESS=all\nFDSTORE=1\nREADYX=1\nWATCHDOG=1\n";
        assert_eq!(relayed(message), b"READY=1\nSTATUS=up\nWATCHDOG=1");
    }
}
