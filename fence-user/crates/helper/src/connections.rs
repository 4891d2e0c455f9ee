//! Resets the job's TCP connections through copies of its descriptors (`pidfd_getfd`), so that
//! clients fail at once instead of hanging.

use std::fs;
use std::os::fd::OwnedFd;

use fence_wire::coverage::Coverage;
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, Shutdown};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

use crate::ebpf::Resetter;

/// Disconnects every refused connection that a covered process holds. Returns false if the
/// kernel did not let the helper copy a descriptor, as under Yama's `ptrace_scope=3`.
pub fn disconnect_refused(resetter: &Resetter, coverage: &Coverage) -> bool {
    let mut allowed = true;
    for socket in coverage.processes().into_iter().flat_map(sockets_of) {
        match socket {
            Ok(socket) if resetter.is_refused(&socket) => {
                // Some kernels will not disconnect a socket that a thread is waiting on.
                let _ = net::connect_unspec(&socket)
                    .or_else(|_| net::shutdown(&socket, Shutdown::Both));
            }
            Err(Errno::PERM) => allowed = false,
            _ => {}
        }
    }
    allowed
}

/// A copy of each IP socket that one of `processes` holds.
pub fn sockets_of_all(processes: Vec<i32>) -> impl Iterator<Item = OwnedFd> {
    let is_ip = |socket: &OwnedFd| {
        matches!(
            net::sockopt::socket_domain(socket),
            Ok(AddressFamily::INET | AddressFamily::INET6)
        )
    };
    processes
        .into_iter()
        .flat_map(sockets_of)
        .flatten()
        .filter(is_ip)
}

/// A copy of each socket that the process `pid` holds.
pub fn sockets_of(pid: i32) -> impl Iterator<Item = Result<OwnedFd, Errno>> {
    let process = Pid::from_raw(pid).and_then(|pid| pidfd_open(pid, PidfdFlags::empty()).ok());
    let entries = fs::read_dir(format!("/proc/{pid}/fd"))
        .into_iter()
        .flatten()
        .flatten();
    entries.filter_map(move |entry| {
        fs::read_link(entry.path())
            .ok()?
            .to_str()?
            .strip_prefix("socket:")?;
        let number = entry.file_name().to_str()?.parse().ok()?;
        Some(pidfd_getfd(
            process.as_ref()?,
            number,
            PidfdGetfdFlags::empty(),
        ))
    })
}
