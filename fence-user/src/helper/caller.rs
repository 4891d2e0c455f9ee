//! `fence helper`: finds out from the kernel who is calling, then serves them.

use std::fs;
use std::io::{BufRead, Read};
use std::os::fd::AsFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};

use anyhow::{Context, Result, ensure};
use nix::unistd::{self, Gid, Pid, Uid};
use procfs::process::Process;
use rustix::net::sockopt::socket_peercred;

use super::{serve, ticket};
use crate::channel::Channel;
use crate::identity::{Identity, sudo_caller};
use crate::sys;

/// Whom the helper works for.
pub struct Caller {
    pub identity: Identity,
    /// Whether root itself started the run, and not a user through sudo.
    pub is_root: bool,
    /// The supervisor, unless the helper is its fork.
    pub pid: Option<i32>,
    /// Soft and hard resource limits in the kernel's order, where sudo may have changed them.
    limits: Vec<(u64, u64)>,
    nice: Option<i32>,
}

impl Caller {
    pub fn in_process(identity: Identity) -> Self {
        Self {
            identity,
            is_root: matches!(sudo_caller(), Ok(None)),
            pid: None,
            limits: Vec::new(),
            nice: None,
        }
    }

    /// Gives this process, which is still root, the caller's limits and priority.
    pub fn restore_limits(&self) {
        for (number, &(soft, hard)) in self.limits.iter().enumerate() {
            // Fails only where sudo lowered a hard limit that this root may not raise.
            let _ = sys::process::set_limit(number, soft, hard);
        }
        if let Some(nice) = self.nice {
            let _ = rustix::process::setpriority_process(None, nice);
        }
    }
}

/// The helper as sudo or a ticket starts it, with a socket's name on standard input.
pub fn main() -> Result<()> {
    sys::signal::block_all();
    ensure!(
        Uid::effective().is_root(),
        "`fence helper` is for fence itself to start, as root"
    );
    let by_ticket = sys::process::gained_privilege();
    let expected = if by_ticket {
        Some(Uid::current())
    } else {
        sudo_caller()?
    };
    let expected = expected.context("`fence helper` is for fence itself to start, through sudo")?;
    // From here on the caller cannot signal this process.
    Identity {
        uid: Uid::from_raw(0),
        gid: Gid::from_raw(0),
        groups: Vec::new(),
    }
    .assume()?;

    let mut name = String::new();
    std::io::stdin().lock().take(100).read_line(&mut name)?;
    ensure!(
        name.starts_with("fence/helper/"),
        "`fence helper` is for fence itself to start"
    );
    let stream = UnixStream::connect_addr(&SocketAddr::from_abstract_name(name.trim_end())?)?;
    let peer = socket_peercred(&stream)?;
    let pid = Pid::from_raw(peer.pid.as_raw_pid());
    let process = Process::new(pid.as_raw())?;
    ensure!(
        peer.uid.as_raw() == expected.as_raw() && process.status()?.ruid == expected.as_raw(),
        "the socket does not belong to the helper's caller"
    );
    let groups = sys::process::peer_groups(stream.as_fd())?
        .into_iter()
        .map(Gid::from_raw)
        .collect();
    let caller = Caller {
        identity: Identity {
            uid: expected,
            gid: Gid::from_raw(peer.gid.as_raw()),
            groups,
        },
        is_root: false,
        pid: Some(pid.as_raw()),
        limits: parse_limits(&fs::read_to_string(format!("/proc/{pid}/limits"))?),
        nice: Some(process.stat()?.nice as i32),
    };
    let same_session = unistd::getsid(None)? == unistd::getsid(Some(pid))?;
    let group = unistd::getpgid(Some(pid))?;

    // sudo returns now, rather than standing between the caller and its terminal for the whole run.
    sys::process::fork(|| {
        let channel: Channel<i32, ()> = stream.into();
        if channel.send(&unistd::getpid().as_raw()).is_err() {
            return 1;
        }
        if !same_session && !by_ticket {
            return ticket::issue(channel.retype());
        }
        if group != unistd::getpgrp() && unistd::setpgid(Pid::from_raw(0), group).is_err() {
            return 1;
        }
        serve::main(channel.retype(), &caller)
    })?;
    Ok(())
}

/// Reads `/proc/PID/limits`, whose rows are in the order of the resources' numbers.
fn parse_limits(table: &str) -> Vec<(u64, u64)> {
    let row = |line: &str| {
        let mut values = line.split(' ').filter_map(|word| match word {
            "unlimited" => Some(u64::MAX),
            _ => word.parse().ok(),
        });
        values.next().zip(values.next())
    };
    table.lines().skip(1).map_while(row).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn limits_come_in_the_kernels_order() {
        let limits = parse_limits(&fs::read_to_string("/proc/self/limits").unwrap());
        let files = rustix::process::getrlimit(rustix::process::Resource::Nofile);
        assert_eq!(
            limits[libc::RLIMIT_NOFILE as usize],
            (files.current.unwrap(), files.maximum.unwrap())
        );
    }
}
