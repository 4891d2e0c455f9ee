//! The host's `resolv.conf` and `hosts`.

use std::fs::File;
use std::io::Read;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV6};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use fence_core::decision::{HostsFile, SearchList};
use fence_core::net::DNS_PORT;
use fence_core::policy::HostName;
use resolv_conf::ScopedIp;
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat, openat2};

use crate::os::name_service::{HOSTS, RESOLV_CONF};

/// A hosts file with a block list can be several megabytes.
const MAX_BYTES: u64 = 64 << 20;

/// The files of the system that the job runs on.
pub struct HostFiles {
    /// A container's root directory.
    root: Option<OwnedFd>,
}

#[derive(Clone)]
pub struct ResolvConf(resolv_conf::Config);

/// The host's DNS servers, and how to query them.
pub struct Servers {
    pub addresses: Vec<SocketAddr>,
    pub tcp_only: bool,
}

impl HostFiles {
    pub fn of_host() -> Self {
        Self { root: None }
    }

    /// The files of a container. Symlinks resolve inside `root`, as they do for its own processes.
    pub fn under(root: OwnedFd) -> Self {
        Self { root: Some(root) }
    }

    pub fn is_container(&self) -> bool {
        self.root.is_some()
    }

    /// Opens `path` with `O_PATH`, which gives a handle that cannot be read from.
    pub fn find(&self, path: &str) -> Option<File> {
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        let mode = Mode::empty();
        let inside = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
        let found = match &self.root {
            Some(root) => openat2(root.as_fd(), path, flags, mode, inside),
            None => openat(CWD, path, flags, mode),
        };
        found.ok().map(File::from)
    }

    /// The text of `path`, or an empty string if it cannot be read.
    pub fn read(&self, path: &str) -> String {
        Self::text(self.find(path).as_ref().and_then(Self::open))
    }

    /// Opens the result of [`Self::find`] for reading, if it is a regular file: a FIFO could block
    /// forever, and opening a device can have side effects.
    pub fn open(found: &File) -> Option<File> {
        if !found.metadata().ok()?.is_file() {
            return None;
        }
        File::open(fence_sys::fd::proc_link(found.as_raw_fd())).ok()
    }

    /// The contents of `opened`, or an empty string.
    pub fn text(opened: Option<File>) -> String {
        let mut bytes = Vec::new();
        if let Some(file) = opened {
            let _ = file.take(MAX_BYTES).read_to_end(&mut bytes);
        }
        String::from_utf8_lossy(&bytes).into_owned()
    }

    pub fn resolv_conf(&self) -> ResolvConf {
        ResolvConf::parse(&self.read(RESOLV_CONF))
    }

    pub fn hosts(&self) -> HostsFile {
        HostsFile::parse(&self.read(HOSTS))
    }
}

impl ResolvConf {
    pub fn parse(text: &str) -> Self {
        Self(resolv_conf::Config::parse_with_errors(text.as_bytes()).0)
    }

    /// A name with fewer dots than this is tried with the search domains first.
    pub fn ndots(&self) -> usize {
        self.0.ndots as usize
    }

    /// With no server configured, uses localhost, as the C library does. There is no fallback to a
    /// public server.
    pub fn servers(&self) -> Servers {
        let config = &self.0;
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

    pub fn server_addresses(&self) -> Vec<std::net::IpAddr> {
        self.servers()
            .addresses
            .iter()
            .map(SocketAddr::ip)
            .collect()
    }

    /// The suffixes that resolvers try. With none configured, they use the host's own domain.
    pub fn search_list(&self) -> SearchList {
        let own_name = own_name();
        let config = &self.0;
        let own_domain = own_name
            .as_ref()
            .and_then(|name| name.as_str().split_once('.'))
            .map(|parts| parts.1);
        let local = std::env::var("LOCALDOMAIN").unwrap_or_default();
        let configured = config.get_last_search_or_domain().map(String::as_str);
        let domains = configured
            .chain(local.split_whitespace())
            .chain(own_domain)
            .flat_map(str::parse);
        SearchList(domains.collect())
    }
}

pub fn own_name() -> Option<HostName> {
    nix::unistd::gethostname().ok()?.to_str()?.parse().ok()
}
