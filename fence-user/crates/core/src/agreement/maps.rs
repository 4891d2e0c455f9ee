//! The kernel's maps as plain lists, read by the same routine as in the eBPF programs.

use anyhow::Result;
use fence_common::address::{Address, Target};
use fence_common::coverage::CgroupId;
use fence_common::lists::{ListId, Step, StepKey};
use fence_common::table::{
    Access, AddressKey, AllowedServerName, ClassId, Control, Counters, NameId, Network, PeerKey,
    PeerStats, Pin, PortKey, ServerNameKey,
};
use fence_common::verdict::Tables;

use crate::firewall::{Maps, NetworkKey};
use crate::policy::HostName;

#[derive(Default)]
pub struct ListMaps {
    ports: Vec<(PortKey, u32, Access)>,
    networks: Vec<(NetworkKey, Network)>,
    pins: Vec<(AddressKey, Pin)>,
}

/// Whether `a` and `b` start with the same `bits` bits, as in the kernel's tries.
fn share_prefix(a: &impl bytemuck::Pod, b: &impl bytemuck::Pod, bits: u32) -> bool {
    let bit = |bytes: &[u8], index: u32| bytes[index as usize / 8] >> (7 - index % 8) & 1;
    (0..bits).all(|index| bit(bytemuck::bytes_of(a), index) == bit(bytemuck::bytes_of(b), index))
}

impl Tables for ListMaps {
    fn network(&self, address: &Address) -> Network {
        let address = &AddressKey::new(ListId::SHARED, address);
        let holding = self
            .networks
            .iter()
            .filter(|(key, _)| share_prefix(&key.address, address, key.bits));
        holding
            .max_by_key(|(key, _)| key.bits)
            .map(|entry| entry.1)
            .unwrap_or_default()
    }

    fn pin(&self, address: &Address) -> (ClassId, NameId) {
        let pin = Maps::pin(self, AddressKey::new(ListId::SHARED, address)).unwrap_or_default();
        (pin.class, pin.name)
    }

    fn access(&self, class: ClassId, target: &Target) -> Access {
        let wanted = PortKey::new(class, target.protocol, target.port);
        let holding = self
            .ports
            .iter()
            .filter(|(key, bits, _)| share_prefix(key, &wanted, *bits));
        holding
            .max_by_key(|entry| entry.1)
            .map_or(Access::UNLISTED, |entry| entry.2)
    }
}

/// The verdict on a destination reads neither server names nor peers, so those are not kept.
impl Maps for ListMaps {
    fn set_control(&mut self, _: Control) -> Result<()> {
        Ok(())
    }

    fn set_ports(&mut self, key: PortKey, bits: u32, access: Access) -> Result<()> {
        self.ports.push((key, bits, access));
        Ok(())
    }

    fn set_network(&mut self, key: NetworkKey, network: Network) -> Result<()> {
        self.remove_network(key)?;
        self.networks.push((key, network));
        Ok(())
    }

    fn remove_network(&mut self, key: NetworkKey) -> Result<()> {
        self.networks.retain(|entry| entry.0 != key);
        Ok(())
    }

    fn pin_capacity(&self) -> usize {
        fence_common::table::MAX_PINS as usize
    }

    fn pin(&self, address: AddressKey) -> Option<Pin> {
        self.pins
            .iter()
            .find(|entry| entry.0 == address)
            .map(|entry| entry.1)
    }

    fn set_pin(&mut self, address: AddressKey, pin: Pin) -> Result<()> {
        self.remove_pin(address)?;
        self.pins.push((address, pin));
        Ok(())
    }

    fn remove_pin(&mut self, address: AddressKey) -> Result<()> {
        self.pins.retain(|entry| entry.0 != address);
        Ok(())
    }

    fn set_server_name(&mut self, _: ServerNameKey, _: AllowedServerName) -> Result<()> {
        Ok(())
    }

    fn remove_server_name(&mut self, _: ServerNameKey) -> Result<()> {
        Ok(())
    }

    fn set_name(&mut self, _: NameId, _: Option<&HostName>) -> Result<()> {
        Ok(())
    }

    fn set_step(&mut self, _: StepKey, _: Option<Step>) -> Result<()> {
        Ok(())
    }

    fn set_container(&mut self, _: CgroupId, _: Option<ListId>) -> Result<()> {
        Ok(())
    }

    fn peers(&self) -> Vec<PeerKey> {
        Vec::new()
    }

    fn remove_peer(&mut self, _: PeerKey) -> Result<()> {
        Ok(())
    }

    fn counters(&self) -> Counters {
        Counters::default()
    }

    fn peer_stats(&self, _: &PeerKey) -> Option<PeerStats> {
        None
    }

    fn set_peer_stats(&mut self, _: PeerKey, _: PeerStats) -> Result<()> {
        Ok(())
    }
}
