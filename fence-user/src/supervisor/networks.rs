//! The address rules, flattened so that the longest prefix that matches says everything.

use std::collections::{BTreeSet, HashMap};
use std::net::{IpAddr, Ipv4Addr};

use anyhow::Result;
use fence_common::table::{Access, Network};
use ipnet::IpNet;

use crate::kernel::{PortClass, Tables};
use crate::policy::{Policy, Ports};

/// What the address rules say about a prefix.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Entry {
    pub open: Ports,
    pub denied: Ports,
    pub local: bool,
}

pub struct Networks {
    entries: HashMap<IpNet, Entry>,
    lengths: BTreeSet<u8>,
    /// Loopback and this host's addresses.
    pub own: Vec<IpNet>,
}

impl Networks {
    pub fn new(policy: &Policy, own: Vec<IpNet>) -> Self {
        // The kernel keeps IPv4 inside IPv6, where `::/0` must not cover it.
        let all_v4 = IpNet::new_assert(Ipv4Addr::UNSPECIFIED.into(), 0);
        let mut said = HashMap::from([(all_v4, Entry::default())]);
        for rule in policy.allowed_addresses() {
            said.entry(rule.net.trunc())
                .or_default()
                .open
                .add(&rule.ports);
        }
        for rule in policy.denied_addresses() {
            said.entry(rule.net.trunc())
                .or_default()
                .denied
                .add(&rule.ports);
        }
        own.iter()
            .for_each(|net| said.entry(*net).or_default().local = true);

        let lengths: BTreeSet<_> = said.keys().map(IpNet::prefix_len).collect();
        let is_local = |net: &IpNet| own.iter().any(|own| own.contains(net));
        let localhost = policy.localhost_ports();
        let flatten = |net: &IpNet| {
            let mut entry = Entry {
                local: is_local(net),
                ..Entry::default()
            };
            if entry.local {
                entry.open = localhost.clone();
            }
            for (wider, rules) in enclosing(&said, &lengths, *net) {
                // A wide network does not open this host's own services.
                if !entry.local || is_local(&wider) {
                    entry.open.add(&rules.open);
                }
                entry.denied.add(&rules.denied);
            }
            entry.open = entry.open.minus(&entry.denied);
            (*net, entry)
        };
        Self {
            entries: said.keys().map(flatten).collect(),
            lengths,
            own,
        }
    }

    pub fn at(&self, address: IpAddr) -> Entry {
        let longest = enclosing(&self.entries, &self.lengths, address.into()).next();
        longest.map(|(_, entry)| entry.clone()).unwrap_or_default()
    }

    pub fn install(&self, tables: &mut Tables) -> Result<()> {
        let mut networks = HashMap::new();
        for (net, entry) in &self.entries {
            let class = tables.class(class([
                (&entry.open, Access::OPEN),
                (&entry.denied, Access::DENIED),
            ]))?;
            networks.insert(
                *net,
                Network {
                    class,
                    local: entry.local.into(),
                },
            );
        }
        tables.set_networks(networks)
    }
}

/// The entries that hold `net`, narrowest first.
fn enclosing<'a>(
    entries: &'a HashMap<IpNet, Entry>,
    lengths: &'a BTreeSet<u8>,
    net: IpNet,
) -> impl Iterator<Item = (IpNet, &'a Entry)> {
    lengths
        .range(..=net.prefix_len())
        .rev()
        .filter_map(move |&length| {
            let wider = IpNet::new(net.addr(), length).ok()?.trunc();
            Some((wider, entries.get(&wider)?))
        })
}

/// A class of the kernel's from two disjoint sets of ports.
pub fn class(parts: [(&Ports, Access); 2]) -> PortClass {
    let ranges = |(ports, access): (&Ports, Access)| {
        ports
            .ranges()
            .map(|(protocol, range)| (protocol, range, access))
            .collect::<Vec<_>>()
    };
    parts.into_iter().flat_map(ranges).collect()
}
