//! The kernel's maps, as this crate sees them.

use std::net::IpAddr;

use anyhow::Result;
use fence_common::coverage::CgroupId;
use fence_common::lists::{ListId, Step, StepKey};
use fence_common::table::{
    Access, AddressKey, AllowedServerName, Control, Counters, NameId, Network, PeerKey, PeerStats,
    Pin, PortKey, ServerNameKey,
};
use ipnet::IpNet;

use crate::net::Protocol;
use crate::policy::HostName;

/// eBPF maps in `fence`, and plain collections in tests.
pub trait Maps {
    fn set_control(&mut self, control: Control) -> Result<()>;
    /// Sets every port whose key starts with the first `bits` bits of `key`.
    fn set_ports(&mut self, key: PortKey, bits: u32, access: Access) -> Result<()>;
    fn set_network(&mut self, key: NetworkKey, network: Network) -> Result<()>;
    fn remove_network(&mut self, key: NetworkKey) -> Result<()>;
    /// How many pins the kernel has room for. It has room for as many server names.
    fn pin_capacity(&self) -> usize;
    fn pin(&self, key: AddressKey) -> Option<Pin>;
    fn set_pin(&mut self, key: AddressKey, pin: Pin) -> Result<()>;
    fn remove_pin(&mut self, key: AddressKey) -> Result<()>;
    /// Keeps the name that `id` stands for, for the next attachment. `None` removes it.
    fn set_name(&mut self, id: NameId, name: Option<&HostName>) -> Result<()>;
    /// `None` removes the step.
    fn set_step(&mut self, key: StepKey, step: Option<Step>) -> Result<()>;
    /// `None` removes the container.
    fn set_container(&mut self, cgroup: CgroupId, list: Option<ListId>) -> Result<()>;
    /// Lets a TLS or HTTP client ask the address in `key` for the name in `key`.
    fn set_server_name(&mut self, key: ServerNameKey, allowed: AllowedServerName) -> Result<()>;
    fn remove_server_name(&mut self, key: ServerNameKey) -> Result<()>;
    /// The destinations that the job has been allowed.
    fn peers(&self) -> Vec<PeerKey>;
    fn peer_stats(&self, key: &PeerKey) -> Option<PeerStats>;
    fn set_peer_stats(&mut self, key: PeerKey, stats: PeerStats) -> Result<()>;
    fn remove_peer(&mut self, key: PeerKey) -> Result<()>;
    fn counters(&self) -> Counters;
}

/// A prefix of the kernel's one address space, which holds IPv4 in its mapped form.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct NetworkKey {
    pub address: AddressKey,
    pub bits: u32,
}

impl NetworkKey {
    pub fn new(list: ListId, net: IpNet) -> Self {
        let free_bits = net.max_prefix_len() - net.prefix_len();
        Self {
            address: AddressKey::new(list, &net.network().into()),
            bits: AddressKey::BITS - u32::from(free_bits),
        }
    }
}

/// The address, protocol and port in `key`.
pub fn peer_of(key: &PeerKey) -> (IpAddr, Protocol, u16) {
    let protocol = if key.target.is_tcp() {
        Protocol::Tcp
    } else {
        Protocol::Udp
    };
    (key.target.address.into(), protocol, key.target.port)
}
