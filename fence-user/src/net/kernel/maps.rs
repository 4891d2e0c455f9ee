//! The eBPF maps that the supervisor maintains, through descriptors that need no privilege.

use std::net::{IpAddr, SocketAddr};

use anyhow::Result;
use aya::maps::lpm_trie::Key;
use aya::maps::{Array, LpmTrie, Map, MapData};
use bytemuck::Pod;
use fence_common::address::Address;
use fence_common::coverage::{CgroupId, NamespaceStatus};
use fence_common::lists::{ListId, Step, StepKey};
use fence_common::table::{
    Access, AddressKey, AllowedServerName, Control, Counters, FlowKey, NameBytes, NameId, Network,
    PeerKey, PeerStats, Pin, PortKey, ServerNameKey, UnixName, UnixRole, padded,
};
use fence_core::firewall::{Maps, NetworkKey};
use fence_core::policy::HostName;
use fence_sys::bpf::Plain;
use fence_wire::helper::{ListMaps, SharedMaps};

use super::events::Rings;
use super::flows::{Flows, flow_key};
use super::table::{Hash, map};

type Trie<K, V> = LpmTrie<MapData, Plain<K>, Plain<V>>;

pub struct KernelMaps {
    networks: Trie<AddressKey, Network>,
    ports: Trie<PortKey, Access>,
    pins: Hash<AddressKey, Pin>,
    server_names: Hash<ServerNameKey, AllowedServerName>,
    peers: Hash<PeerKey, PeerStats>,
    pub flows: Flows,
    unix_names: Hash<UnixName, UnixRole>,
    exempt: Hash<u64, u8>,
    namespaces: Hash<u64, NamespaceStatus>,
    servers: Hash<FlowKey, Address>,
    control: Array<MapData, Plain<Control>>,
    counters: Array<MapData, Plain<Counters>>,
    /// `None` for a job.
    lists: Option<Lists>,
    pin_capacity: usize,
}

/// The maps that only an attachment has.
struct Lists {
    steps: Hash<StepKey, Step>,
    containers: Hash<CgroupId, ListId>,
    names: Hash<NameId, NameBytes>,
}

/// Removes `key` if `value` is `None`.
fn set<K: Pod, V: Pod>(map: &mut Hash<K, V>, key: K, value: Option<V>) -> Result<()> {
    match value {
        Some(value) => map.insert(Plain(key), Plain(value), 0)?,
        // A failure halfway through a change can leave a key missing.
        None if map.get(&Plain(key), 0).is_err() => {}
        None => map.remove(&Plain(key))?,
    }
    Ok(())
}

impl KernelMaps {
    pub fn open(shared: SharedMaps) -> Result<(Self, Rings)> {
        let pins = MapData::from_fd(shared.pins.0)?;
        let maps = Self {
            pin_capacity: pins.info()?.max_entries() as usize,
            lists: None,
            networks: map(shared.networks)?.try_into()?,
            ports: map(shared.ports)?.try_into()?,
            pins: Map::from_map_data(pins)?.try_into()?,
            server_names: map(shared.server_names)?.try_into()?,
            peers: map(shared.peers)?.try_into()?,
            flows: Flows::open(shared.flows)?,
            unix_names: map(shared.unix_names)?.try_into()?,
            exempt: map(shared.exempt)?.try_into()?,
            namespaces: map(shared.namespaces)?.try_into()?,
            servers: map(shared.servers)?.try_into()?,
            control: map(shared.control)?.try_into()?,
            counters: map(shared.counters)?.try_into()?,
        };
        Ok((maps, Rings::new(shared.events.0, shared.denials.0)?))
    }

    /// Adds the maps of an attachment.
    pub fn open_lists(&mut self, maps: ListMaps) -> Result<()> {
        self.lists = Some(Lists {
            steps: map(maps.steps)?.try_into()?,
            containers: map(maps.containers)?.try_into()?,
            names: map(maps.names)?.try_into()?,
        });
        Ok(())
    }

    /// The names that the last attachment gave ids to.
    pub(super) fn names(&self) -> impl Iterator<Item = (NameId, NameBytes)> {
        let names = self.lists.iter().flat_map(|lists| lists.names.iter());
        names.flatten().map(|(id, name)| (id.0, name.0))
    }

    /// Tells the programs what the Unix socket that is bound to `name` is.
    pub fn set_unix_role(&mut self, name: &[u8], role: UnixRole) -> Result<()> {
        Ok(self
            .unix_names
            .insert(Plain(padded(name)), Plain(role), 0)?)
    }

    /// Exempts the processes of exactly these cgroups from filtering.
    pub fn set_exempt(&mut self, cgroups: &[u64]) -> Result<()> {
        let before: Vec<_> = self.exempt.keys().flatten().collect();
        for gone in before.iter().filter(|id| !cgroups.contains(&id.0)) {
            self.exempt.remove(gone)?;
        }
        for &id in cgroups {
            self.exempt.insert(Plain(id), Plain(0), 0)?;
        }
        Ok(())
    }

    pub fn set_namespace_served(&mut self, cookie: u64) -> Result<()> {
        let status = Plain(NamespaceStatus::SERVED);
        Ok(self.namespaces.insert(Plain(cookie), status, 0)?)
    }

    /// Has the programs report the namespace again, if a covered process uses it.
    pub fn forget_namespace(&mut self, cookie: u64) {
        let _ = self.namespaces.remove(&Plain(cookie));
    }

    /// In an attached audit, the server that `client` meant to ask. `id` is `None` over TCP.
    pub fn addressed_server(&self, client: SocketAddr, id: Option<u16>) -> Option<IpAddr> {
        let key = Plain(flow_key(client, id));
        Some(self.servers.get(&key, 0).ok()?.0.into())
    }
}

impl Maps for KernelMaps {
    fn set_control(&mut self, control: Control) -> Result<()> {
        Ok(self.control.set(0, Plain(control), 0)?)
    }

    fn set_ports(&mut self, key: PortKey, bits: u32, access: Access) -> Result<()> {
        Ok(self
            .ports
            .insert(&Key::new(bits, Plain(key)), Plain(access), 0)?)
    }

    fn set_network(&mut self, key: NetworkKey, network: Network) -> Result<()> {
        Ok(self
            .networks
            .insert(&Key::new(key.bits, Plain(key.address)), Plain(network), 0)?)
    }

    fn remove_network(&mut self, key: NetworkKey) -> Result<()> {
        Ok(self
            .networks
            .remove(&Key::new(key.bits, Plain(key.address)))?)
    }

    fn pin_capacity(&self) -> usize {
        self.pin_capacity
    }

    fn pin(&self, key: AddressKey) -> Option<Pin> {
        self.pins.get(&Plain(key), 0).ok().map(|pin| pin.0)
    }

    fn set_pin(&mut self, key: AddressKey, pin: Pin) -> Result<()> {
        Ok(self.pins.insert(Plain(key), Plain(pin), 0)?)
    }

    fn remove_pin(&mut self, key: AddressKey) -> Result<()> {
        Ok(self.pins.remove(&Plain(key))?)
    }

    fn set_server_name(&mut self, key: ServerNameKey, allowed: AllowedServerName) -> Result<()> {
        Ok(self.server_names.insert(Plain(key), Plain(allowed), 0)?)
    }

    fn remove_server_name(&mut self, key: ServerNameKey) -> Result<()> {
        Ok(self.server_names.remove(&Plain(key))?)
    }

    fn set_name(&mut self, id: NameId, name: Option<&HostName>) -> Result<()> {
        let name = name.map(|name| padded(name.as_str().as_bytes()));
        self.lists
            .as_mut()
            .map_or(Ok(()), |lists| set(&mut lists.names, id, name))
    }

    fn set_step(&mut self, key: StepKey, step: Option<Step>) -> Result<()> {
        self.lists
            .as_mut()
            .map_or(Ok(()), |lists| set(&mut lists.steps, key, step))
    }

    fn set_container(&mut self, cgroup: CgroupId, list: Option<ListId>) -> Result<()> {
        self.lists
            .as_mut()
            .map_or(Ok(()), |lists| set(&mut lists.containers, cgroup, list))
    }

    fn peers(&self) -> Vec<PeerKey> {
        self.peers.keys().flatten().map(|key| key.0).collect()
    }

    fn remove_peer(&mut self, key: PeerKey) -> Result<()> {
        Ok(self.peers.remove(&Plain(key))?)
    }

    fn counters(&self) -> Counters {
        self.counters
            .get(&0, 0)
            .map(|counters| counters.0)
            .unwrap_or_default()
    }

    fn peer_stats(&self, key: &PeerKey) -> Option<PeerStats> {
        self.peers.get(&Plain(*key), 0).ok().map(|stats| stats.0)
    }

    fn set_peer_stats(&mut self, key: PeerKey, stats: PeerStats) -> Result<()> {
        Ok(self.peers.insert(Plain(key), Plain(stats), 0)?)
    }
}
