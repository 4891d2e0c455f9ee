//! Gives state to the sockets that an attachment's processes opened before it, and finds their
//! outbound connections for the supervisor to judge.

use std::collections::HashSet;
use std::fs;
use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;
use std::os::fd::{AsFd, OwnedFd};

use fence_common::address::Target;
use fence_common::coverage::CgroupId;
use fence_common::socket::Status;
use fence_common::table::{NameId, PeerKey, ProcessStamp};
use fence_sys::ip_socket::{Transport, bound_to};
use fence_sys::{cgroup, netlink};
use fence_wire::helper::{Attachment, OpenConnection};

use crate::connections::sockets_of_all;
use crate::ebpf::{Resetter, Treatment};

const DNS_PORT: u16 = 53;
/// Linux's default for `ip_local_port_range`.
const EPHEMERAL_PORTS: RangeInclusive<u16> = 32_768..=60_999;

/// One end of a socket, with the cookie of its network namespace.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct End {
    namespace: u64,
    protocol: u8,
    address: SocketAddr,
}

/// What is needed to tell an outbound connection from one that was accepted, or that stays among
/// the covered processes.
struct Survey {
    /// The local end of each covered socket.
    covered: HashSet<End>,
    /// Each port that a TCP socket listens on, with its namespace.
    served: HashSet<(u64, u16)>,
    ephemeral: RangeInclusive<u16>,
}

/// A covered process.
struct Holder {
    pid: i32,
    cgroup: CgroupId,
    /// False for fence itself, a CI runner and the host's resolvers.
    is_filtered: bool,
}

#[derive(Default)]
pub struct Adoption {
    /// The inodes of the sockets that are in `connections`.
    seen: HashSet<u64>,
    pub connections: Vec<OpenConnection>,
}

impl Adoption {
    /// `exempt` are the ids of the cgroups that are not filtered.
    pub fn adopt_sockets(&mut self, resetter: &mut Resetter, asked: &Attachment, exempt: &[u64]) {
        let holders = holders(asked, exempt);
        let survey = Survey::of(&holders);
        for holder in &holders {
            for socket in sockets_of_all(vec![holder.pid]) {
                let Some(state) = resetter.state(&socket) else {
                    let treatment = survey.treatment(&socket, holder);
                    resetter.adopt(&socket, treatment, holder.stamp());
                    if let Treatment::Connection(peer) = treatment {
                        self.add(&socket, holder, peer, false);
                    }
                    continue;
                };
                // If it is unreported, its own event is still to come.
                let is_open = matches!(state.status, Status::OPEN | Status::CHECKING);
                if is_open && state.unreported == 0 && peer_of(&socket).is_some() {
                    self.add(&socket, holder, state.peer, true);
                }
            }
        }
    }

    fn add(&mut self, socket: &OwnedFd, holder: &Holder, peer: PeerKey, is_inherited: bool) {
        if rustix::fs::fstat(socket).is_ok_and(|it| self.seen.insert(it.st_ino)) {
            self.connections.push(OpenConnection {
                pid: holder.pid as u32,
                peer: bytemuck::cast(peer),
                is_inherited,
            });
        }
    }
}

impl Holder {
    /// A time of zero stands for what the process was running when fence attached.
    fn stamp(&self) -> ProcessStamp {
        ProcessStamp {
            time: 0,
            pid: self.pid as u32,
            cgroup: self.cgroup,
        }
    }
}

fn holders(asked: &Attachment, exempt: &[u64]) -> Vec<Holder> {
    let mut holders = Vec::new();
    for directory in asked.coverage.cgroups() {
        let id = cgroup::id(&directory).unwrap_or(0);
        for pid in cgroup::members(&directory) {
            let is_spared = asked.spared.iter().any(|it| it.pid == pid as u32);
            holders.push(Holder {
                pid,
                cgroup: CgroupId(id as u32),
                is_filtered: !is_spared && !exempt.contains(&id),
            });
        }
    }
    holders
}

impl Survey {
    fn of(holders: &[Holder]) -> Self {
        let mut survey = Self {
            covered: HashSet::new(),
            served: HashSet::new(),
            ephemeral: ephemeral_ports().unwrap_or(EPHEMERAL_PORTS),
        };
        for socket in sockets_of_all(holders.iter().map(|it| it.pid).collect()) {
            if let Some(end) = local_end(&socket) {
                survey.covered.insert(end);
                if rustix::net::sockopt::socket_acceptconn(&socket).unwrap_or(false) {
                    survey.served.insert((end.namespace, end.address.port()));
                }
            }
        }
        // The listener may be an uncovered process's, as under socket activation.
        if let Some(own) = own_namespace() {
            let all = netlink::sockets::list(Transport::Tcp, None).unwrap_or_default();
            let listeners = all.iter().filter(|socket| socket.peer.port() == 0);
            survey
                .served
                .extend(listeners.map(|it| (own, it.local.port())));
        }
        survey
    }

    fn treatment(&self, socket: &OwnedFd, holder: &Holder) -> Treatment {
        if !holder.is_filtered {
            return Treatment::LeaveAlone;
        }
        if let Some(target) = self.outbound(socket) {
            return Treatment::Connection(PeerKey::new(target, NameId::UNSEEN, holder.cgroup));
        }
        match bound_to(socket) {
            Some((Transport::Udp, _)) if peer_of(socket).is_none() => Treatment::Datagrams,
            _ => Treatment::LeaveAlone,
        }
    }

    /// Where `socket` is connected to, if it made that connection and the other end is not covered.
    ///
    /// The kernel does not say who opened a connection. Ending an inbound one could lock the
    /// administrator out, so one counts as outbound only if its port is of the kind that clients get.
    fn outbound(&self, socket: &OwnedFd) -> Option<Target> {
        let local = local_end(socket)?;
        let peer = peer_of(socket)?;
        let port = local.address.port();
        let is_client =
            self.ephemeral.contains(&port) && !self.served.contains(&(local.namespace, port));
        let is_covered = |ip: IpAddr| {
            let address = SocketAddr::new(ip, peer.port());
            self.covered.contains(&End { address, ..local })
        };
        let is_on_this_host = peer.ip().is_loopback() || peer.ip() == local.address.ip();
        let any_address: [IpAddr; 2] = [[0_u8; 4].into(), [0_u8; 16].into()];
        let stays_inside =
            is_covered(peer.ip()) || is_on_this_host && any_address.into_iter().any(is_covered);
        // The limit `earlier_connections` names the clients of a name server.
        (is_client && !stays_inside && peer.port() != DNS_PORT)
            .then(|| Target::new(peer.ip().into(), peer.port(), local.protocol))
    }
}

fn local_end(socket: &OwnedFd) -> Option<End> {
    let (transport, address) = bound_to(socket)?;
    Some(End {
        namespace: fence_sys::socket::network_namespace(socket.as_fd()).ok()?,
        protocol: transport as u8,
        address: canonical(address),
    })
}

fn peer_of(socket: &OwnedFd) -> Option<SocketAddr> {
    let peer = rustix::net::getpeername(socket).ok()??;
    peer.try_into().ok().map(canonical)
}

fn canonical(address: SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip().to_canonical(), address.port())
}

fn own_namespace() -> Option<u64> {
    let socket = std::os::unix::net::UnixDatagram::unbound().ok()?;
    fence_sys::socket::network_namespace(socket.as_fd()).ok()
}

/// A container has the default range whatever the host's is, so this covers both.
fn ephemeral_ports() -> Option<RangeInclusive<u16>> {
    let text = fs::read_to_string("/proc/sys/net/ipv4/ip_local_port_range").ok()?;
    let mut bounds = text.split_whitespace().map(str::parse::<u16>);
    let first = bounds.next()?.ok()?;
    let last = bounds.next()?.ok()?;
    Some(first.min(*EPHEMERAL_PORTS.start())..=last.max(*EPHEMERAL_PORTS.end()))
}
