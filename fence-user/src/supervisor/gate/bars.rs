//! What a proxy closes to the job, whatever the policy lists.

use std::net::{IpAddr, SocketAddr, ToSocketAddrs};

use anyhow::{Context, Result};

use crate::policy::HostName;
use crate::proxy::{Destination, Host, Setup};
use crate::supervisor::fence::Rules;
use crate::supervisor::lookups::LOOPBACK;
use crate::supervisor::networks::Networks;

#[derive(Clone, Default)]
pub struct Bars {
    /// Whether every direct connection that leaves this host is refused.
    pub strict: bool,
    /// The company's proxies, each with every address that it was seen to have.
    proxies: Vec<(Destination, Vec<IpAddr>)>,
}

impl Bars {
    /// Looks the proxies up, and so blocks. One that is in use and cannot be found cannot be barred.
    pub fn new(setup: &Setup) -> Result<Self> {
        let mut bars = Self {
            strict: setup.strict,
            proxies: Vec::new(),
        };
        for upstream in setup.company.upstreams() {
            bars.add(&upstream.at).with_context(|| {
                format!(
                    "cannot resolve the upstream proxy {upstream}; correct or remove \
                     `upstream_proxy` or the proxy variable that names it"
                )
            })?;
        }
        let is_company = setup.is_chained() || setup.ignored.is_some();
        for unused in setup.named().iter().filter(|_| is_company) {
            if bars.add(unused).is_err() {
                bars.proxies.push((unused.clone(), Vec::new()));
            }
        }
        Ok(bars)
    }

    fn add(&mut self, proxy: &Destination) -> std::io::Result<()> {
        if self.proxies.iter().any(|known| known.0 == *proxy) {
            return Ok(());
        }
        let addresses = match &proxy.host {
            Host::Address(address) => vec![*address],
            Host::Name(name) if name.is_localhost() => LOOPBACK.into(),
            Host::Name(name) => (name.as_str(), proxy.port)
                .to_socket_addrs()?
                .filter_map(|socket| Host::from(socket.ip()).address())
                .collect(),
        };
        self.proxies.push((proxy.clone(), addresses));
        Ok(())
    }

    pub fn sockets(&self) -> impl Iterator<Item = SocketAddr> {
        self.proxies.iter().flat_map(|(proxy, addresses)| {
            let socket = |address: &IpAddr| SocketAddr::new(*address, proxy.port);
            addresses.iter().map(socket)
        })
    }

    pub(super) fn of(&self, proxy: &Destination) -> Vec<IpAddr> {
        let known = self.proxies.iter().find(|known| known.0 == *proxy);
        known.map(|known| known.1.clone()).unwrap_or_default()
    }

    pub(super) fn has_port(&self, port: u16) -> bool {
        self.proxies.iter().any(|(proxy, _)| proxy.port == port)
    }

    pub(super) fn has_name(&self, name: &HostName, port: u16) -> bool {
        let mut proxies = self.proxies.iter();
        proxies.any(|(proxy, _)| proxy.port == port && proxy.host.name() == Some(name))
    }
}

impl Rules {
    /// Follows a proxy that moves: if `name` is one's, `addresses` are barred before they are used.
    pub(in crate::supervisor) fn bar_if_proxy(
        &mut self,
        name: &HostName,
        addresses: impl Iterator<Item = IpAddr>,
    ) -> Result<()> {
        let mut has_moved = false;
        for address in addresses {
            for (proxy, known) in &mut self.networks.bars.proxies {
                if proxy.host.name() == Some(name) && !known.contains(&address) {
                    known.push(address);
                    has_moved = true;
                }
            }
        }
        if has_moved {
            let Networks { own, bars, .. } = &self.networks;
            self.networks = Networks::new(&self.policy, own.clone(), bars.clone());
            self.networks.install(&mut self.tables)?;
        }
        Ok(())
    }
}
