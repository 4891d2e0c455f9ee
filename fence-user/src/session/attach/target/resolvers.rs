//! The DNS resolvers that run inside a target of `fence attach`, while the rest of the host depends on them.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use fence_core::net::DNS_PORT;
use fence_sys::cgroup;
use fence_sys::ip_socket::Transport;
use fence_sys::netlink::sockets::{self, IpSocket};
use fence_wire::coverage::Coverage;

use crate::net::dns::ResolvConf;
use crate::net::kernel::KernelMaps;
use crate::os::interfaces::own_networks;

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

/// The cgroups of DNS resolvers inside the target, which are left unfenced. Otherwise a resolver's
/// upstream queries would be redirected to fence, which would ask that same resolver, and every
/// lookup on the host would fail.
pub struct Resolvers {
    directories: Vec<PathBuf>,
    installed: Vec<u64>,
}

impl Resolvers {
    /// Finds the well-known resolver units, and any cgroup that listens on port 53 now: on a whole
    /// host, only at an address of `resolv.conf`. One that starts to listen later does not count, or
    /// any service could exempt itself.
    pub fn find(coverage: &Coverage, config: &ResolvConf) -> Result<Self> {
        let listeners = sockets::list(Transport::Udp, Some(DNS_PORT)).unwrap_or_default();
        let asked = asked_by_host(&listeners, config)?;
        let counted = if coverage.is_host {
            asked.clone()
        } else {
            Vec::from_iter(&listeners)
        };
        let mut directories = Vec::new();
        for target in coverage.targets() {
            ensure!(
                !is_resolver_unit(target) && !holds_any(target, &asked),
                "{} is the cgroup of a resolver that others ask, and fencing it would end their lookups: \
                 attach to the services that use it, or to a slice around it",
                target.display()
            );
            let slice = target.join(if coverage.is_host { "system.slice" } else { "" });
            directories.extend(RESOLVER_UNITS.map(|unit| slice.join(unit)));
            for directory in cgroup::subtree(target) {
                // Docker only holds the port for a container, and pulls images for anyone.
                let listens =
                    holds_any(&directory, &counted) && !directory.ends_with("docker.service");
                if directory != *target && (listens || is_resolver_unit(&directory)) {
                    directories.push(directory);
                }
            }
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

    pub fn ids(&self) -> Vec<u64> {
        self.installed.clone()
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

/// Those of `listeners` that the host's `resolv.conf` sends queries to.
fn asked_by_host<'a>(listeners: &'a [IpSocket], config: &ResolvConf) -> Result<Vec<&'a IpSocket>> {
    let own = own_networks()?;
    let is_asked = |socket: &&IpSocket| {
        let local = socket.local.ip();
        config.servers().addresses.iter().any(|server| {
            let is_this_host = own.iter().any(|network| network.contains(&server.ip()));
            server.ip() == local || local.is_unspecified() && is_this_host
        })
    };
    Ok(listeners.iter().filter(is_asked).collect())
}

fn is_resolver_unit(directory: &Path) -> bool {
    RESOLVER_UNITS.iter().any(|unit| directory.ends_with(unit))
}

fn holds_any(directory: &Path, sockets: &[&IpSocket]) -> bool {
    let id = cgroup::id(directory);
    sockets.iter().any(|socket| socket.cgroup == id)
}
