//! Compiles sets of ports and address rules into map entries.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::ops::RangeInclusive;

use anyhow::{Context, Result};
use fence_common::lists::ListId;
use fence_common::table::{Access, ClassId, Network, PortKey};
use ipnet::IpNet;

use super::maps::{Maps, NetworkKey};
use crate::decision::{OpenPorts, Ruleset};
use crate::net::Protocol;
use crate::policy::Ports;

/// Disjoint port ranges, each with its access. The kernel stores each class once, and networks and
/// pins refer to it by its id.
type PortClass = Vec<(Protocol, RangeInclusive<u16>, Access)>;

pub(super) struct Tables<M> {
    pub maps: M,
    /// Whether only this host is open to direct connections. The rest is left to fence's proxy.
    pub proxy_only: bool,
    classes: HashMap<PortClass, ClassId>,
    installed: HashMap<ListId, HashMap<IpNet, Network>>,
}

impl<M: Maps> Tables<M> {
    pub fn new(maps: M, proxy_only: bool) -> Self {
        Self {
            maps,
            proxy_only,
            classes: HashMap::from([(PortClass::new(), ClassId::default())]),
            installed: HashMap::new(),
        }
    }

    /// Replaces the address rules. After a failure, another call can still apply any set of rules.
    pub fn set_networks(&mut self, list: ListId, ruleset: &Ruleset) -> Result<()> {
        let mut networks = HashMap::new();
        for (&net, rules) in ruleset.networks() {
            let open = if self.proxy_only && !rules.local {
                &Ports::default()
            } else {
                &rules.open
            };
            let denied = rules.denied.union(&rules.proxies);
            let class = self.class(&[(open, Access::OPEN), (&denied, Access::DENIED)])?;
            let local = rules.local.into();
            networks.insert(net, Network { class, local });
        }
        self.install(list, &networks)
    }

    pub fn remove_networks(&mut self, list: ListId) -> Result<()> {
        self.install(list, &HashMap::new())?;
        self.installed.remove(&list);
        Ok(())
    }

    fn install(&mut self, list: ListId, networks: &HashMap<IpNet, Network>) -> Result<()> {
        let installed = self.installed.entry(list).or_default();
        let mut changed = Vec::from_iter(networks);
        changed.retain(|(net, entry)| installed.get(net) != Some(entry));
        // Narrow prefixes first, so that a wide one is never in force without its exceptions.
        changed.sort_by_key(|(net, _)| Reverse(net.prefix_len()));
        for (&net, &entry) in changed {
            let stored = self.maps.set_network(NetworkKey::new(list, net), entry);
            stored.with_context(|| format!("cannot store the rule for {net}"))?;
            installed.insert(net, entry);
        }
        let mut gone = Vec::from_iter(installed.keys().copied());
        gone.retain(|net| !networks.contains_key(net));
        gone.sort_by_key(IpNet::prefix_len);
        for net in gone {
            self.maps.remove_network(NetworkKey::new(list, net))?;
            installed.remove(&net);
        }
        Ok(())
    }

    /// The class of a pin that opens `ports`. Under `proxy_only` a pin opens nothing, and only
    /// gives its address a name for reports.
    pub fn pin_class(&mut self, ports: &OpenPorts) -> Result<ClassId> {
        if self.proxy_only {
            return Ok(ClassId::default());
        }
        self.class(&[
            (&ports.unchecked, Access::OPEN),
            (&ports.checked, Access::CHECKED),
        ])
    }

    /// The id of a class made of disjoint sets of ports. It is stored the first time.
    pub fn class(&mut self, parts: &[(&Ports, Access)]) -> Result<ClassId> {
        let mut class = PortClass::new();
        for &(ports, access) in parts {
            class.extend(
                ports
                    .ranges()
                    .map(|(protocol, range)| (protocol, range, access)),
            );
        }
        if let Some(&id) = self.classes.get(&class) {
            return Ok(id);
        }
        let id = ClassId(self.classes.len() as u32);
        for (protocol, ports, access) in &class {
            for (port, free_bits) in prefixes(ports) {
                let key = PortKey::new(id, protocol.number().into(), port);
                let stored = self.maps.set_ports(key, PortKey::BITS - free_bits, *access);
                stored.context("cannot store a port range")?;
            }
        }
        self.classes.insert(class, id);
        Ok(id)
    }
}

/// Covers `ports` with aligned blocks: the first port of each, and how many low bits vary in it.
fn prefixes(ports: &RangeInclusive<u16>) -> impl Iterator<Item = (u16, u32)> {
    let mut next = u32::from(*ports.start());
    let end = u32::from(*ports.end()) + 1;
    // Include port 0, which cannot be reached anyway. "Every port" is then one prefix, not sixteen.
    if *ports == (1..=u16::MAX) {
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
