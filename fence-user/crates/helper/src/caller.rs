//! The process that the helper acts for, as the kernel reports it.

use std::fs;
use std::os::unix::net::UnixStream;

use anyhow::{Result, ensure};
use fence_sys::identity::{Identity, sudo_caller};
use rustix::net::sockopt::socket_peercred;
use rustix::process::{self, Gid, Pid, Uid};

/// The user and process that the helper acts for.
pub struct Caller {
    pub identity: Identity,
    /// Whether root started the run directly, as opposed to a user through sudo or set-user-ID.
    pub is_root: bool,
    /// The supervisor's pid, or `None` if the helper was forked from the supervisor.
    pub pid: Option<Pid>,
    pub shares_session: bool,
    /// Soft and hard resource limits, indexed by resource number. Empty if the helper was forked,
    /// and so has the caller's limits already.
    limits: Vec<(u64, u64)>,
    nice: Option<i32>,
}

impl Caller {
    /// This process, which is root and is about to fork a helper for a job that runs as `identity`.
    pub fn of_fork(identity: Identity) -> Self {
        Self {
            identity,
            is_root: matches!(sudo_caller(), Ok(None)),
            pid: None,
            shares_session: true,
            limits: Vec::new(),
            nice: None,
        }
    }

    /// Identifies the process at the other end of `stream`. Fails unless it belongs to `user`.
    pub fn at(stream: &UnixStream, user: Uid) -> Result<Self> {
        let peer = socket_peercred(stream)?;
        let proc_file = |name| fs::read(format!("/proc/{}/{name}", peer.pid));
        // The file includes the process's name, which need not be UTF-8.
        let status = String::from_utf8_lossy(&proc_file("status")?).into_owned();
        let belongs_to_user = status.contains(&format!("\nUid:\t{}\t", user.as_raw()));
        ensure!(
            peer.uid == user && belongs_to_user,
            "the socket does not belong to the helper's caller"
        );
        let groups = fence_sys::socket::peer_groups(stream)?;
        let pid = Some(peer.pid);
        Ok(Self {
            identity: Identity {
                uid: user,
                gid: peer.gid,
                groups: groups.into_iter().map(Gid::from_raw).collect(),
            },
            is_root: false,
            pid,
            shares_session: fence_sys::process::session(None)? == fence_sys::process::session(pid)?,
            limits: parse_limits(&String::from_utf8(proc_file("limits")?)?),
            nice: Some(process::getpriority_process(pid)?),
        })
    }

    /// Whether the supervisor forked the helper, as it does when it is root.
    pub fn has_forked_helper(&self) -> bool {
        self.pid.is_none()
    }

    /// Leaves the caller's session, so that a signal sent to the caller's process group, such as
    /// SIGKILL, does not reach the helper.
    pub fn leave_session(&self) -> Result<()> {
        if self.shares_session {
            process::setsid()?;
        }
        Ok(process::chdir("/")?)
    }

    /// Gives this process, which is still root, the caller's limits and priority.
    pub fn restore_limits(&self) {
        for (number, &(soft, hard)) in self.limits.iter().enumerate() {
            // Fails only if sudo lowered a hard limit and root lacks `CAP_SYS_RESOURCE` to raise
            // it.
            let _ = fence_sys::process::set_limit(number, soft, hard);
        }
        if let Some(nice) = self.nice {
            let _ = process::setpriority_process(None, nice);
        }
    }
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
