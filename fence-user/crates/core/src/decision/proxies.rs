//! The upstream proxies. They can connect to any host, so the job may not reach them directly,
//! whatever the policy allows.

use std::net::{IpAddr, SocketAddr};

use crate::net::Protocol;
use crate::policy::{HostName, Ports};

#[derive(Clone, Debug, Default)]
pub struct BlockedProxies(Vec<Proxy>);

#[derive(Clone, Debug)]
struct Proxy {
    name: Option<HostName>,
    port: u16,
    /// Every address that it was seen to have.
    addresses: Vec<IpAddr>,
}

impl BlockedProxies {
    pub fn add(&mut self, name: Option<HostName>, port: u16, addresses: Vec<IpAddr>) {
        self.0.push(Proxy {
            name,
            port,
            addresses,
        });
    }

    /// Whether `name` is a proxy's, and `addresses` includes one that is not yet blocked.
    pub fn has_moved(&self, name: &HostName, addresses: &[IpAddr]) -> bool {
        let is_new = |proxy: &Proxy| addresses.iter().any(|new| !proxy.addresses.contains(new));
        self.named(name).any(is_new)
    }

    pub fn add_addresses(&mut self, name: &HostName, addresses: &[IpAddr]) {
        for proxy in self.0.iter_mut().filter(|proxy| proxy.is_named(name)) {
            proxy.addresses.extend(addresses);
            proxy.addresses.sort();
            proxy.addresses.dedup();
        }
    }

    pub fn addresses_of(&self, name: &HostName) -> Vec<IpAddr> {
        let first = self.named(name).next();
        first
            .map(|proxy| proxy.addresses.clone())
            .unwrap_or_default()
    }

    pub fn has_port(&self, port: u16) -> bool {
        self.0.iter().any(|proxy| proxy.port == port)
    }

    pub(super) fn ports_of(&self, name: &HostName) -> Ports {
        let add = |ports: Ports, proxy: &Proxy| ports.union(&Ports::one(Protocol::Tcp, proxy.port));
        self.named(name).fold(Ports::default(), add)
    }

    pub(super) fn sockets(&self) -> impl Iterator<Item = SocketAddr> {
        self.0.iter().flat_map(|proxy| {
            let socket = |address: &IpAddr| SocketAddr::new(*address, proxy.port);
            proxy.addresses.iter().map(socket)
        })
    }

    fn named(&self, name: &HostName) -> impl Iterator<Item = &Proxy> {
        self.0.iter().filter(move |proxy| proxy.is_named(name))
    }
}

impl Proxy {
    fn is_named(&self, name: &HostName) -> bool {
        self.name.as_ref() == Some(name)
    }
}
