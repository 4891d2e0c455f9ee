//! The maps that the supervisor keeps, through descriptors that need no privilege.

use std::collections::HashMap as StdMap;
use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;
use std::os::fd::OwnedFd;

use anyhow::{Context, Result, anyhow};
use aya::maps::lpm_trie::Key;
use aya::maps::{Array, HashMap, LpmTrie, Map, MapData};
use fence_common::address::{Address, TCP, Target, UDP};
use fence_common::table::{
    Access, ClassId, Control, Counters, Flow, FlowKey, NameId, Network, PeerKey, PeerStats, Pin,
    PortKey, Tenant, TenantKey, UnixName,
};
use fence_helper::SHARED_MAPS;
use ipnet::IpNet;

use super::Ring;
use crate::net::Protocol;
use fence_sys::bpf::Plain;

/// Disjoint port ranges, each with its access.
pub type PortClass = Vec<(Protocol, RangeInclusive<u16>, Access)>;

type Hash<K, V> = HashMap<MapData, Plain<K>, Plain<V>>;
type Trie<K, V> = LpmTrie<MapData, Plain<K>, Plain<V>>;

pub struct Tables {
    networks: Trie<Address, Network>,
    ports: Trie<PortKey, Access>,
    pins: Hash<Address, Pin>,
    tenants: Hash<TenantKey, Tenant>,
    peers: Hash<PeerKey, PeerStats>,
    flows: Hash<FlowKey, Flow>,
    unix_names: Hash<UnixName, u8>,
    exempt: Hash<u64, u8>,
    control: Array<MapData, Plain<Control>>,
    counters: Array<MapData, Plain<Counters>>,
    classes: StdMap<PortClass, ClassId>,
    installed: StdMap<IpNet, Network>,
}

impl Tables {
    /// Takes the descriptors of [`SHARED_MAPS`].
    pub fn open(fds: Vec<OwnedFd>) -> Result<(Self, Ring)> {
        let fds: [_; SHARED_MAPS.len()] = fds
            .try_into()
            .map_err(|_| anyhow!("some maps are missing"))?;
        let [
            networks,
            ports,
            pins,
            tenants,
            peers,
            flows,
            unix_names,
            exempt,
            control,
            counters,
            events,
        ] = fds;
        let map = |fd| Map::from_map_data(MapData::from_fd(fd)?);
        let tables = Self {
            networks: map(networks)?.try_into()?,
            ports: map(ports)?.try_into()?,
            pins: map(pins)?.try_into()?,
            tenants: map(tenants)?.try_into()?,
            peers: map(peers)?.try_into()?,
            flows: map(flows)?.try_into()?,
            unix_names: map(unix_names)?.try_into()?,
            exempt: map(exempt)?.try_into()?,
            control: map(control)?.try_into()?,
            counters: map(counters)?.try_into()?,
            classes: StdMap::from([(PortClass::new(), ClassId::default())]),
            installed: StdMap::new(),
        };
        Ok((tables, Ring::new(events)?))
    }

    pub fn set_control(&mut self, control: Control) -> Result<()> {
        Ok(self.control.set(0, Plain(control), 0)?)
    }

    pub fn counters(&self) -> Counters {
        self.counters
            .get(&0, 0)
            .map(|counters| counters.0)
            .unwrap_or_default()
    }

    /// The id of `class`, which is written to the kernel the first time.
    pub fn class(&mut self, class: PortClass) -> Result<ClassId> {
        if let Some(&id) = self.classes.get(&class) {
            return Ok(id);
        }
        let id = ClassId(self.classes.len() as u32);
        for (protocol, ports, access) in &class {
            for (port, free_bits) in prefixes(ports) {
                let key = PortKey::new(id, protocol.number().into(), port);
                let key = Key::new(PortKey::BITS - free_bits, Plain(key));
                self.ports
                    .insert(&key, Plain(*access), 0)
                    .context("cannot store a port range")?;
            }
        }
        self.classes.insert(class, id);
        Ok(id)
    }

    /// Replaces the address rules. After a failure, another call can still put any set in force.
    pub fn set_networks(&mut self, networks: &StdMap<IpNet, Network>) -> Result<()> {
        let mut changed: Vec<_> = networks
            .iter()
            .filter(|(net, entry)| self.installed.get(net) != Some(entry))
            .collect();
        // Narrow prefixes first, so that a wide one is never in force without its exceptions.
        changed.sort_by_key(|(net, _)| std::cmp::Reverse(net.prefix_len()));
        for (net, entry) in changed {
            let stored = self.networks.insert(&network_key(net), Plain(*entry), 0);
            stored.with_context(|| format!("cannot store the rule for {net}"))?;
            self.installed.insert(*net, *entry);
        }
        let mut gone: Vec<_> = self.installed.keys().copied().collect();
        gone.retain(|net| !networks.contains_key(net));
        gone.sort_by_key(IpNet::prefix_len);
        for net in gone {
            self.networks.remove(&network_key(&net))?;
            self.installed.remove(&net);
        }
        Ok(())
    }

    pub fn set_pin(&mut self, address: IpAddr, pin: Pin) -> Result<()> {
        Ok(self.pins.insert(Plain(address.into()), Plain(pin), 0)?)
    }

    pub fn remove_pin(&mut self, address: IpAddr) -> Result<()> {
        Ok(self.pins.remove(&Plain(address.into()))?)
    }

    /// When the job last connected or sent to `address`, in `CLOCK_MONOTONIC` nanoseconds.
    pub fn last_used(&self, address: IpAddr) -> u64 {
        self.pins
            .get(&Plain(address.into()), 0)
            .map_or(0, |pin| pin.0.last_used)
    }

    pub fn set_tenant(
        &mut self,
        address: IpAddr,
        host: &str,
        class: ClassId,
        name: NameId,
    ) -> Result<()> {
        Ok(self
            .tenants
            .insert(tenant_key(address, host), Plain(Tenant { class, name }), 0)?)
    }

    pub fn remove_tenant(&mut self, address: IpAddr, host: &str) -> Result<()> {
        Ok(self.tenants.remove(&tenant_key(address, host))?)
    }

    /// Lists the Unix socket that was bound to `name`: as one that a job may reach, or as one that
    /// an attachment's target may not.
    pub fn list_unix_name(&mut self, name: &[u8]) -> Result<()> {
        Ok(self.unix_names.insert(Plain(padded(name)), Plain(0), 0)?)
    }

    /// Leaves the processes of these cgroups, and of no others, unjudged.
    pub fn set_exempt(&mut self, cgroups: &[u64]) -> Result<()> {
        let before: Vec<_> = self.exempt.keys().flatten().collect();
        for gone in before.iter().filter(|id| !cgroups.contains(&id.0)) {
            self.exempt.remove(gone)?;
        }
        let mut ids = cgroups.iter();
        Ok(ids.try_for_each(|&id| self.exempt.insert(Plain(id), Plain(0), 0))?)
    }

    pub fn peer_stats(&self, key: &PeerKey) -> Option<PeerStats> {
        self.peers
            .get(&Plain(*key), 0)
            .ok()
            .map(|peer_stats| peer_stats.0)
    }

    pub fn peers(&self) -> Vec<(PeerKey, PeerStats)> {
        self.peers
            .iter()
            .flatten()
            .map(|(key, peer_stats)| (key.0, peer_stats.0))
            .collect()
    }

    pub fn set_peer_stats(&mut self, key: PeerKey, peer_stats: PeerStats) -> Result<()> {
        Ok(self.peers.insert(Plain(key), Plain(peer_stats), 0)?)
    }

    pub fn remove_peer(&mut self, key: PeerKey) -> Result<()> {
        Ok(self.peers.remove(&Plain(key))?)
    }

    /// Who sent the query `id` from `client`, if the job did.
    pub fn datagram_flow(&self, client: SocketAddr, id: u16) -> Option<Flow> {
        self.flows
            .get(&flow_key(client, UDP, id), 0)
            .ok()
            .map(|flow| flow.0)
    }

    /// Who connected from `client`, if the job did. The record is used up, so that no later owner
    /// of that port can ride on it.
    pub fn take_stream_flow(&mut self, client: SocketAddr) -> Option<Flow> {
        let key = flow_key(client, TCP, 0);
        let flow = self.flows.get(&key, 0).ok()?;
        self.flows.remove(&key).ok().map(|()| flow.0)
    }
}

fn network_key(net: &IpNet) -> Key<Plain<Address>> {
    let mapped_bits = 128 - net.max_prefix_len();
    Key::new(
        (mapped_bits + net.prefix_len()).into(),
        Plain(net.network().into()),
    )
}

fn tenant_key(address: IpAddr, host: &str) -> Plain<TenantKey> {
    Plain(TenantKey {
        address: address.into(),
        name: padded(host.as_bytes()),
    })
}

fn flow_key(client: SocketAddr, protocol: u8, id: u16) -> Plain<FlowKey> {
    Plain(FlowKey {
        client: Target::new(client.ip().into(), client.port(), protocol),
        id: id.into(),
    })
}

fn padded<const N: usize>(bytes: &[u8]) -> [u8; N] {
    std::array::from_fn(|index| bytes.get(index).copied().unwrap_or(0))
}

/// Covers `ports` with aligned blocks: the first port of each, and how many low bits vary in it.
fn prefixes(ports: &RangeInclusive<u16>) -> impl Iterator<Item = (u16, u32)> {
    let (mut next, end) = (u32::from(*ports.start()), u32::from(*ports.end()) + 1);
    // Nothing can be sent to port 0, and with it "every port" is one block instead of sixteen.
    if (next, end) == (1, 1 << 16) {
        next = 0;
    }
    std::iter::from_fn(move || {
        let free_bits = next
            .trailing_zeros()
            .min(end.checked_sub(next)?.checked_ilog2()?);
        let first = next as u16;
        next += 1 << free_bits;
        Some((first, free_bits))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prefixes_cover_a_range_exactly() {
        for ports in [443..=443, 1..=21, 23..=65535, 8000..=8999, 0..=65535] {
            let block =
                |(first, bits): (u16, u32)| u32::from(first)..u32::from(first) + (1 << bits);
            assert!(prefixes(&ports).all(|(first, bits)| u32::from(first) % (1 << bits) == 0));
            assert!(
                prefixes(&ports)
                    .flat_map(block)
                    .eq(ports.clone().map(u32::from))
            );
        }
    }
}
