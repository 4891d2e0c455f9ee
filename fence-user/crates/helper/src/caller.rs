//! The helper's entry points. They discard inherited state and ask the kernel who the caller is.
//!
//! The helper starts in one of three ways: a root process forks it, a user runs it through sudo, or
//! a user runs it as a set-user-ID program. In the last case the user controls everything that a
//! process inherits, such as its environment, descriptors and resource limits.

use std::fs;
use std::io::{BufRead, Read, Write};
use std::os::fd::AsFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use rustix::net::sockopt::socket_peercred;
use rustix::process::{self, Gid, Pid, Resource, Rlimit, Uid};

use crate::channel::{self, Channel};
use crate::identity::{Identity, sudo_caller};
use crate::protocol::{Reply, Request, SOCKET_PREFIX};
use crate::serve;

const FAILURE: u8 = 125;
const INTERNAL_USE_ONLY: &str = "`fence helper` is for fence itself to start";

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

/// Forks a helper from this process, which is root, for a job that will run as `identity`.
pub fn fork(identity: Identity) -> Result<Channel<Request, Reply>> {
    let caller = Caller {
        identity,
        is_root: matches!(sudo_caller(), Ok(None)),
        pid: None,
        shares_session: true,
        limits: Vec::new(),
        nice: None,
    };
    let (near, far) = channel::pair()?;
    fence_sys::process::fork(|| {
        fence_sys::signal::block_all();
        // The supervisor drops root, after which it may be unable to send SIGCONT to a stopped
        // helper. Have the kernel send it whenever a request arrives.
        let _ = fence_sys::signal::continue_on_input(far.as_fd());
        serve::main(far, &caller)
    })?;
    Ok(near)
}

/// The entry point when a user starts the helper. It takes no arguments, and reads the name of the
/// supervisor's abstract socket from standard input.
pub fn main() -> ExitCode {
    let Err(error) = start() else {
        return ExitCode::SUCCESS;
    };
    let _ = writeln!(std::io::stderr(), "fence: {error:#}");
    FAILURE.into()
}

fn start() -> Result<()> {
    // Inherited timers and the terminal can send signals regardless of the process's user ids.
    fence_sys::signal::block_all();
    ensure!(process::geteuid().is_root(), "{INTERNAL_USE_ONLY}, as root");
    let user = match fence_sys::process::gained_privilege() {
        true => process::getuid(),
        false => sudo_caller()?.with_context(|| format!("{INTERNAL_USE_ONLY}, through sudo"))?,
    };
    // From here on the user cannot signal this process, or change its limits.
    Identity::ROOT.assume()?;
    fence_sys::process::set_environment([])?;
    fence_sys::fd::close_others(&[]);
    raise_limits();

    let mut name = String::new();
    std::io::stdin().lock().take(100).read_line(&mut name)?;
    ensure!(name.starts_with(SOCKET_PREFIX), INTERNAL_USE_ONLY);
    let stream = UnixStream::connect_addr(&SocketAddr::from_abstract_name(name.trim_end())?)?;
    let caller = Caller::at(&stream, user)?;
    let group = fence_sys::process::group(caller.pid)?;

    // Fork and let the parent exit, so that sudo exits too and stops relaying the caller's
    // terminal.
    fence_sys::process::fork(|| {
        // The jail's first process must start in the caller's process group, to get its signals.
        let moved = match caller.shares_session {
            true if fence_sys::process::group(None).is_ok_and(|own| own == group) => Ok(()),
            true => process::setpgid(None, group),
            false => process::setsid().map(drop),
        };
        moved.map_or(1, |()| serve::main(stream.into(), &caller))
    })?;
    Ok(())
}

/// Raises inherited resource limits. A low one would let the caller choose the step at which the
/// helper fails.
fn raise_limits() {
    use Resource::{As, Cpu, Data, Fsize, Memlock, Nofile, Nproc, Rttime, Stack};
    /// `RLIMIT_NOFILE` cannot be unlimited, so it is raised to at least this.
    const DESCRIPTORS: u64 = 4096;
    for resource in [As, Cpu, Data, Fsize, Memlock, Nofile, Nproc, Rttime, Stack] {
        let set = |limit| {
            let (current, maximum) = (limit, limit);
            process::setrlimit(resource, Rlimit { current, maximum })
        };
        let hard = process::getrlimit(resource).maximum;
        let wanted = hard.max(Some(DESCRIPTORS)).filter(|_| resource == Nofile);
        // Root may lack `CAP_SYS_RESOURCE`, as in a container.
        let _ = set(wanted).or_else(|_| set(hard));
    }
}

impl Caller {
    /// Identifies the process at the other end of `stream`. Fails unless it belongs to `user`.
    fn at(stream: &UnixStream, user: Uid) -> Result<Self> {
        let peer = socket_peercred(stream)?;
        let proc_file = |name| fs::read(format!("/proc/{}/{name}", peer.pid));
        // The file includes the process's name, which need not be UTF-8.
        let status = String::from_utf8_lossy(&proc_file("status")?).into_owned();
        let belongs_to_user = status.contains(&format!("\nUid:\t{}\t", user.as_raw()));
        ensure!(
            peer.uid == user && belongs_to_user,
            "the socket does not belong to the helper's caller"
        );
        let groups = fence_sys::process::peer_groups(stream.as_fd())?;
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
