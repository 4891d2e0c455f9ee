//! The host's name service daemons. They matter to `fence attach` in two ways: the target could ask
//! them instead of fence's resolver, and they may run inside the target while the rest of the host
//! depends on them.

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Result, ensure};

use crate::dns::{HostFiles, ResolvConf};
use crate::kernel::KernelMaps;
use crate::os::streams::warn;
use fence_core::net::DNS_PORT;
use fence_core::receipt::{Limit, limits};
use fence_helper::cgroup;
use fence_helper::coverage::Coverage;
use fence_helper::netlink;
use fence_helper::protocol::UnixGuard;
use fence_helper::socket::Transport;

/// The sockets that the C library asks before it sends a query. If it cannot connect, it goes on to DNS.
pub const RESOLVED_SOCKET: &str = "/run/systemd/resolve/io.systemd.Resolve";
pub const NSCD_SOCKETS: [&str; 2] = ["/var/run/nscd/socket", "/run/nscd/socket"];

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

/// How the target's C library looks up a host.
pub struct NameService {
    /// The daemon that it would ask instead of sending a query.
    daemon: Option<&'static str>,
    /// Whether it would ask resolved and never DNS.
    pub needs_resolved: bool,
}

impl NameService {
    /// The limit to report if the target can still bypass fence's resolver through a daemon.
    pub fn bypass(&self, unix_guard: &UnixGuard) -> Option<Limit> {
        const NO_DNS: &str = "Add `dns` after `resolve` in the hosts line of /etc/nsswitch.conf.";
        const NO_HOOK: &str = "Closing it takes Linux 6.7, the bpf security module, or InaccessiblePaths= in the unit.";
        match (unix_guard, self.needs_resolved) {
            (UnixGuard::Active, false) => None,
            (UnixGuard::Active, true) => {
                warn(&format!(
                    "No name will resolve, since the socket of systemd-resolved is closed. {NO_DNS}"
                ));
                None
            }
            (_, true) => Some(limits::resolver_bypass(self.daemon?, NO_DNS)),
            (_, false) => Some(limits::resolver_bypass(self.daemon?, NO_HOOK)),
        }
    }

    pub fn of(files: &HostFiles) -> Self {
        let nsswitch = files.read("/etc/nsswitch.conf");
        let uses = |source| crate::dns::host_sources(&nsswitch).any(|word| word == source);
        let has = |socket: &&str| files.find(socket).is_some();
        let daemon = match () {
            () if uses("resolve") && has(&RESOLVED_SOCKET) => Some("systemd-resolved"),
            () if NSCD_SOCKETS.iter().any(has) => Some("nscd"),
            () => None,
        };
        Self {
            daemon,
            needs_resolved: uses("resolve") && !uses("dns"),
        }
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
