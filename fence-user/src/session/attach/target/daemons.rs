//! The host's name service daemons. They matter to `fence attach` in two ways: the target could ask
//! them instead of fence's resolver, and they may run inside the target while the rest of the host
//! depends on them.

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use fence_common::table::UnixRole;
use fence_core::net::DNS_PORT;
use fence_core::receipt::{Limit, Mode, limits};
use fence_sys::cgroup;
use fence_sys::ip_socket::Transport;
use fence_sys::netlink;
use fence_wire::coverage::Coverage;
use fence_wire::helper::UnixGuard;

use super::bus::{BUS_SOCKETS, Bus};
use crate::net::dns::{HostFiles, ResolvConf};
use crate::net::kernel::KernelMaps;
use crate::os::streams::warn;

/// The sockets that the C library asks before it sends a query. If it cannot connect, it goes on to DNS.
const RESOLVED_SOCKET: &str = "/run/systemd/resolve/io.systemd.Resolve";
const NSCD_SOCKETS: [&str; 2] = ["/var/run/nscd/socket", "/run/nscd/socket"];

const NO_DNS: &str = "Add `dns` after `resolve` in the hosts line of /etc/nsswitch.conf.";
const NO_HOOK: &str = "To close it, put it under InaccessiblePaths= in the unit, or use a kernel that runs BPF programs on security hooks, with /sys/fs/bpf writable.";

/// Units that look names up for others. They need not be running when fence attaches.
const RESOLVER_UNITS: [&str; 7] = [
    "dnscrypt-proxy.service",
    "dnsmasq.service",
    "named.service",
    "nscd.service",
    "systemd-resolved.service",
    "unbound.service",
    "unscd.service",
];

/// The daemons that would look up a name for the target, unseen by fence's resolver.
pub struct NameService {
    mode: Mode,
    has_resolved: bool,
    has_nscd: bool,
    /// Whether the target's C library would ask resolved and never DNS.
    needs_resolved: bool,
    bus: Bus,
}

/// A daemon that the target can still ask, and how to change that.
struct Opening<'a> {
    daemon: &'static str,
    fix: &'a str,
}

impl NameService {
    /// Needs root. Unless this is an audit, it has the system bus refuse lookups to covered processes.
    pub fn prepare(files: &HostFiles, mode: Mode) -> Self {
        let nsswitch = files.read("/etc/nsswitch.conf");
        let uses = |source| crate::net::dns::host_sources(&nsswitch).any(|word| word == source);
        let has = |socket: &&str| files.find(socket).is_some();
        Self {
            mode,
            has_resolved: has(&RESOLVED_SOCKET),
            has_nscd: NSCD_SOCKETS.iter().any(has),
            needs_resolved: uses("resolve") && !uses("dns"),
            bus: if mode == Mode::Audit {
                Bus::left_open()
            } else {
                Bus::close_lookups()
            },
        }
    }

    /// An audit leaves the daemons' sockets open where no name would resolve without them.
    pub fn closes_sockets(&self) -> bool {
        !(self.mode == Mode::Audit && self.needs_resolved)
    }

    pub fn bus_group(&self) -> Option<u32> {
        self.bus.group.map(|group| group.as_raw())
    }

    pub fn install(&self, maps: &mut KernelMaps) -> Result<()> {
        for socket in BUS_SOCKETS {
            maps.set_unix_role(socket.as_bytes(), UnixRole::SYSTEM_BUS)?;
        }
        if self.closes_sockets() {
            for socket in NSCD_SOCKETS.iter().chain([&RESOLVED_SOCKET]) {
                maps.set_unix_role(socket.as_bytes(), UnixRole::LOOKUP_DAEMON)?;
            }
        }
        Ok(())
    }

    /// The limit to report if the target can still ask a daemon. Warns of it, unless all that is
    /// open is the bus in an audit, which nobody needs to act on.
    pub fn bypass(&self, guard: &UnixGuard) -> Option<Limit> {
        if self.needs_resolved && self.closes_sockets() {
            warn(&format!(
                "No name will resolve, since the socket of systemd-resolved is closed. {NO_DNS}"
            ));
        }
        let mut openings = self.open_sockets(guard);
        let needs_action = !openings.is_empty() || self.mode != Mode::Audit;
        openings.extend(self.bus.open.as_deref().map(|fix| Opening {
            daemon: "the system bus",
            fix,
        }));
        if openings.is_empty() {
            return None;
        }
        let daemons = Vec::from_iter(openings.iter().map(|opening| opening.daemon));
        let mut fixes = Vec::from_iter(openings.iter().map(|opening| opening.fix));
        fixes.dedup();
        let limit = limits::resolver_bypass(&daemons.join(" and of "), &fixes.join(" "));
        if needs_action {
            warn(&limit.text);
        }
        Some(limit)
    }

    fn open_sockets(&self, guard: &UnixGuard) -> Vec<Opening<'static>> {
        let fix = if self.closes_sockets() {
            NO_HOOK
        } else {
            NO_DNS
        };
        // A link gets round a filter by address. resolved then hangs up, since the programs hide the
        // client's credentials from it, but nscd does not ask for those.
        let daemons = [
            (
                "systemd-resolved",
                self.has_resolved && matches!(guard, UnixGuard::Absent(_)),
            ),
            ("nscd", self.has_nscd && *guard != UnixGuard::Active),
        ];
        let open = daemons.into_iter().filter(|(_, is_open)| *is_open);
        open.map(|(daemon, _)| Opening { daemon, fix }).collect()
    }
}

/// The cgroups of DNS resolvers inside the target, which are left unfenced. Otherwise a resolver's
/// upstream queries would be redirected to fence, which would ask that same resolver, and every
/// lookup on the host would fail.
pub struct Resolvers {
    directories: Vec<PathBuf>,
    installed: Vec<u64>,
}

impl Resolvers {
    /// Finds the well-known resolver units, and any cgroup that listens on port 53 now: on a whole
    /// host, only at an address of `resolv.conf`. One that
    /// starts to listen later does not count, or any service could exempt itself.
    pub fn find(coverage: &Coverage, config: &ResolvConf) -> Result<Self> {
        let listeners = netlink::sockets::list(Transport::Udp, Some(DNS_PORT)).unwrap_or_default();
        let own = crate::os::interfaces::own_networks()?;
        let is_asked = |local: SocketAddr| {
            config.servers().addresses.iter().any(|server| {
                server.ip() == local.ip()
                    || local.ip().is_unspecified()
                        && own.iter().any(|net| net.contains(&server.ip()))
            })
        };
        let mut directories = Vec::new();
        for target in coverage.targets() {
            let in_target =
                |socket: &&netlink::sockets::IpSocket| socket.cgroup == cgroup::id(target);
            ensure!(
                !RESOLVER_UNITS.iter().any(|unit| target.ends_with(unit))
                    && !listeners
                        .iter()
                        .filter(in_target)
                        .any(|socket| is_asked(socket.local)),
                "{} is the cgroup of a resolver that others ask, and fencing it would end their lookups: \
                 attach to the services that use it, or to a slice around it",
                target.display()
            );
            let slice = target.join(if coverage.is_host { "system.slice" } else { "" });
            directories.extend(RESOLVER_UNITS.map(|unit| slice.join(unit)));
            let is_resolver = |directory: &PathBuf| {
                let id = cgroup::id(directory);
                listeners.iter().any(|socket| socket.cgroup == id && (!coverage.is_host || is_asked(socket.local)))
 // Docker only holds the port for a container, and pulls images for anyone.
 && !directory.ends_with("docker.service")
                    || RESOLVER_UNITS.iter().any(|unit| directory.ends_with(unit))
            };
            let below = cgroup::subtree(target).into_iter();
            directories.extend(below.filter(|it| it != target && is_resolver(it)));
        }
        directories.retain(|directory| coverage.covers(directory));
        directories.sort();
        directories.dedup();
        Ok(Self {
            directories,
            installed: Vec::new(),
        })
    }

    pub fn directories(&self) -> Vec<PathBuf> {
        self.directories.clone()
    }

    /// Writes their cgroup ids, which change at a restart, to the kernel's map. If the ids have
    /// changed, returns the names of the cgroups that exist.
    pub fn install(&mut self, maps: &mut KernelMaps) -> Result<Option<String>> {
        let existing = |directory: &PathBuf| {
            Some((
                cgroup::id(directory)?,
                directory.file_name()?.display().to_string(),
            ))
        };
        let (ids, names): (Vec<_>, Vec<_>) = self.directories.iter().filter_map(existing).unzip();
        if ids == self.installed {
            return Ok(None);
        }
        maps.set_exempt(&ids)?;
        self.installed = ids;
        Ok((!names.is_empty()).then(|| names.join(", ")))
    }
}
