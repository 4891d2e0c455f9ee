//! The host's `resolv.conf` and `hosts`.

use std::collections::HashMap;
use std::fs;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV6};
use std::path::{Path, PathBuf};

use resolv_conf::ScopedIp;

use crate::policy::HostName;

const DNS_PORT: u16 = 53;

/// The files of the system that the job runs on.
#[derive(Clone)]
pub struct HostFiles {
    etc: PathBuf,
    frozen: Option<resolv_conf::Config>,
}

/// How the host asks its resolvers.
pub(super) struct Servers {
    pub addresses: Vec<SocketAddr>,
    pub tcp_only: bool,
}

/// Each address of the hosts file, with its names in order.
#[derive(Default)]
pub struct HostsFile(pub HashMap<IpAddr, Vec<HostName>>);

impl HostFiles {
    /// Those under `root`, which is a container's root folder, or `/`.
    pub fn under(root: &Path) -> Self {
        Self {
            etc: root.join("etc"),
            frozen: None,
        }
    }

    /// Keeps the resolvers as they are now, where what is fenced could name others.
    pub fn freeze(self) -> Self {
        Self {
            frozen: Some(self.resolv_conf()),
            ..self
        }
    }

    pub fn read(&self, name: &str) -> String {
        // Reading a pipe in its place would never end.
        let path = Some(self.etc.join(name)).filter(|path| path.is_file());
        String::from_utf8_lossy(
            &path
                .and_then(|path| fs::read(path).ok())
                .unwrap_or_default(),
        )
        .into_owned()
    }

    /// Read for each lookup, since a laptop's resolvers change with its network. As for the C
    /// library, none means this host: there is no public fallback.
    pub(super) fn servers(&self) -> Servers {
        let config = self.resolv_conf();
        let address = |server: &ScopedIp| match server {
            ScopedIp::V4(v4) => SocketAddr::from((*v4, DNS_PORT)),
            ScopedIp::V6(v6, zone) => {
                let index = |zone: &str| {
                    zone.parse()
                        .or_else(|_| nix::net::if_::if_nametoindex(zone))
                        .ok()
                };
                SocketAddrV6::new(
                    *v6,
                    DNS_PORT,
                    0,
                    zone.as_deref().and_then(index).unwrap_or(0),
                )
                .into()
            }
        };
        let mut addresses: Vec<_> = config.nameservers.iter().map(address).collect();
        if addresses.is_empty() {
            addresses.push((Ipv4Addr::LOCALHOST, DNS_PORT).into());
        }
        Servers {
            addresses,
            tcp_only: config.use_vc,
        }
    }

    /// The suffixes that resolvers try. With none configured, they use the host's own domain.
    pub fn search_domains(&self, own_name: Option<&HostName>) -> Vec<HostName> {
        let config = self.resolv_conf();
        let own_domain = own_name
            .and_then(|name| name.as_str().split_once('.'))
            .map(|parts| parts.1);
        let local = std::env::var("LOCALDOMAIN").unwrap_or_default();
        let configured = config.get_last_search_or_domain().map(String::as_str);
        configured
            .chain(local.split_whitespace())
            .chain(own_domain)
            .flat_map(str::parse)
            .collect()
    }

    pub fn hosts(&self) -> HostsFile {
        let mut hosts = HostsFile::default();
        for line in self.read("hosts").lines() {
            let mut words = line.split('#').next().unwrap_or(line).split_whitespace();
            // Block lists put many thousands of names on the unspecified address.
            let address = words.next().and_then(|word| word.parse::<IpAddr>().ok());
            if let Some(address) = address.filter(|address| !address.is_unspecified()) {
                hosts
                    .0
                    .entry(address.to_canonical())
                    .or_default()
                    .extend(words.flat_map(str::parse));
            }
        }
        hosts
    }

    fn resolv_conf(&self) -> resolv_conf::Config {
        let read = || resolv_conf::Config::parse_with_errors(self.read("resolv.conf").as_bytes()).0;
        self.frozen.clone().unwrap_or_else(read)
    }
}

impl HostsFile {
    pub fn addresses(&self, name: &HostName) -> Vec<IpAddr> {
        self.0
            .iter()
            .filter(|(_, names)| names.contains(name))
            .map(|(address, _)| *address)
            .collect()
    }
}
