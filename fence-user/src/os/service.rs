//! What systemd tells a service through its environment, and what the service tells systemd.

use std::env;
use std::ffi::OsString;
use std::io;
use std::ops::Range;
use std::os::fd::{OwnedFd, RawFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::Duration;

use fence_helper::jail::NOTIFY_SOCKET;

const NOTIFY_VARIABLE: &str = "NOTIFY_SOCKET";
/// A process ignores what these go with unless they hold its own pid.
const PID_VARIABLES: [&str; 3] = ["LISTEN_PID", "WATCHDOG_PID", "SYSTEMD_EXEC_PID"];
/// It identifies fence's own process, and is optional.
const PIDFD_VARIABLE: &str = "LISTEN_PIDFDID";
const FIRST_PASSED: RawFd = 3;
const MAX_MESSAGE: usize = 4096;
const PATIENCE: Duration = Duration::from_secs(1);

/// What a job may tell the manager: only about its own state. `MAINPID` would be a pid of another
/// namespace, and a descriptor left with `FDSTORE` would come back to a later run from outside.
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

/// The descriptors of socket activation.
pub fn passed_descriptors() -> Range<RawFd> {
    let count = env::var("LISTEN_FDS")
        .ok()
        .and_then(|count| count.parse::<u16>().ok());
    let count = count.filter(|_| names_this_process("LISTEN_PID"));
    FIRST_PASSED..FIRST_PASSED + RawFd::from(count.unwrap_or(0))
}

/// Makes `environment` the command's. Returns the variables that are to hold the command's own pid.
pub fn hand_on(environment: &mut Vec<(OsString, OsString)>) -> Vec<OsString> {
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
    /// Call it before giving up root, since the socket may be root's alone.
    pub fn connect() -> Option<Self> {
        let address = manager_address()?;
        let connect = || {
            let socket = UnixDatagram::unbound()?;
            socket.set_write_timeout(Some(PATIENCE))?;
            socket.connect_addr(&address).map(|()| Self(socket))
        };
        let explain = |error: &_| {
            super::streams::warn(&format!(
                "cannot reach the service manager at ${NOTIFY_VARIABLE}: {error}"
            ))
        };
        connect().inspect_err(explain).ok()
    }

    pub fn notify(&self, message: &[u8]) -> io::Result<()> {
        self.0.send(message).map(drop)
    }

    /// Passes on the next notification that waits on `socket`, from this process, which is the one
    /// that the manager listens to. Descriptors that came along are closed, which is also the answer
    /// to a `BARRIER`.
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

/// systemd ends a line at any of these bytes.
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
    fn only_news_of_the_jobs_own_state_is_relayed() {
        let message =
            b"READY=1\nMAINPID=1\nSTATUS=up\rNOTIFYACCESS=all\nFDSTORE=1\nREADYX=1\nWATCHDOG=1\n";
        assert_eq!(relayed(message), b"READY=1\nSTATUS=up\nWATCHDOG=1");
    }
}
