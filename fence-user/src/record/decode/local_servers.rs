//! Refused connections to the servers of this machine.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::{Duration, Instant};

use fence_core::reason::Reason;
use fence_core::receipt::{DeniedAttempt, Kind};
use fence_sys::cgroup::{self, Hierarchy};
use fence_sys::ip_socket::Transport;
use fence_sys::netlink;
use fence_wire::RunId;

use crate::record::dual_stack::{DualStack, Family};

/// For how long it is assumed that a port keeps its owner. Finding that out is too slow for a flood.
const TRUSTED_FOR: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct LocalServers {
    tries: DualStack<u16>,
    /// For each port, whether it was a fenced job's, and when.
    owners: HashMap<u16, (bool, Instant)>,
}

impl LocalServers {
    /// Corrects the reason if the server is another job's. `None` for the second half of one try at `localhost`.
    pub fn explain(&mut self, mut denied: DeniedAttempt) -> Option<DeniedAttempt> {
        let attempt = &mut denied.attempt;
        let is_local = attempt.reason == Reason::HostService && attempt.kind == Kind::Connect;
        let Some(port) = attempt.port.filter(|_| is_local) else {
            return Some(denied);
        };
        let family = match attempt.address {
            Some(IpAddr::V4(Ipv4Addr::LOCALHOST)) => Some(Family::V4),
            Some(IpAddr::V6(Ipv6Addr::LOCALHOST)) => Some(Family::V6),
            _ => None,
        };
        if family.is_some_and(|family| self.tries.is_counterpart(denied.actor.pid, port, family)) {
            return None;
        }
        self.owners
            .retain(|_, (_, since)| since.elapsed() < TRUSTED_FOR);
        let look = || (is_a_jobs(port).unwrap_or(false), Instant::now());
        let &mut (is_a_jobs, _) = self.owners.entry(port).or_insert_with(look);
        if is_a_jobs {
            attempt.reason = Reason::OtherJob;
        }
        Some(denied)
    }
}

/// Whether a fenced job listens on `port`. The refused job's own listener would have been allowed.
fn is_a_jobs(port: u16) -> Option<bool> {
    let sockets = netlink::sockets::list(Transport::Tcp, Some(port)).ok()?;
    let listeners = sockets.iter().filter(|socket| socket.peer.port() == 0);
    let owners = Vec::from_iter(listeners.filter_map(|socket| socket.cgroup));
    let cgroups = cgroup::subtree(&Hierarchy::find().ok()?.mount_point);
    let jobs = cgroups.iter().filter(|it| RunId::of_cgroup(it).is_some());
    let jobs = Vec::from_iter(jobs.filter_map(|it| cgroup::id(it)));
    Some(!owners.is_empty() && owners.iter().all(|owner| jobs.contains(owner)))
}
