//! The kernel's maps, as this crate sees them.

use std::net::IpAddr;

use anyhow::Result;
use fence_common::address::Address;
use fence_common::table::{
    Access, Control, Network, PeerKey, PeerStats, Pin, PortKey, Tenant, TenantKey,
};
use ipnet::IpNet;

use crate::net::Protocol;

/// eBPF maps in `fence`, and plain collections in tests.
pub trait Maps {
    fn set_control(&mut self, control: Control) -> Result<()>;
    /// Sets every port whose key starts with the first `bits` bits of `key`.
    fn set_ports(&mut self, key: PortKey, bits: u32, access: Access) -> Result<()>;
    fn set_network(&mut self, key: NetworkKey, network: Network) -> Result<()>;
    fn remove_network(&mut self, key: NetworkKey) -> Result<()>;
    /// How many addresses can be pinned at once, and pairs of an address and a name likewise.
    fn pin_capacity(&self) -> usize;
    fn pin(&self, address: Address) -> Option<Pin>;
    fn set_pin(&mut self, address: Address, pin: Pin) -> Result<()>;
    fn remove_pin(&mut self, address: Address) -> Result<()>;
    fn set_tenant(&mut self, key: TenantKey, tenant: Tenant) -> Result<()>;
    fn remove_tenant(&mut self, key: TenantKey) -> Result<()>;
    /// The destinations that the job has been allowed.
    fn peers(&self) -> Vec<PeerKey>;
    fn peer_stats(&self, key: &PeerKey) -> Option<PeerStats>;
    fn set_peer_stats(&mut self, key: PeerKey, stats: PeerStats) -> Result<()>;
}

/// A prefix of the kernel's one address space, which holds IPv4 in its mapped form.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct NetworkKey {
    pub address: Address,
    pub bits: u32,
}

impl From<IpNet> for NetworkKey {
    fn from(net: IpNet) -> Self {
        let mapped_bits = 128 - net.max_prefix_len();
        Self {
            address: net.network().into(),
            bits: (mapped_bits + net.prefix_len()).into(),
        }
    }
}

pub fn destination(key: &PeerKey) -> (IpAddr, Protocol, u16) {
    let protocol = match key.target.is_tcp() {
        true => Protocol::Tcp,
        false => Protocol::Udp,
    };
    (key.target.address.into(), protocol, key.target.port)
}
