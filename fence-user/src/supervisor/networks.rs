//! The address rules, flattened so that the longest prefix that matches says everything.

use std::collections::{BTreeSet, HashMap};
use std::net::{IpAddr, Ipv4Addr};

use anyhow::Result;
use fence_common::table::{Access, Network};
use ipnet::IpNet;

use super::gate::Bars;
use crate::kernel::{PortClass, Tables};
use crate::net::Protocol;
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
    pub bars: Bars,
}

impl Networks {
    pub fn new(policy: &Policy, own: Vec<IpNet>, bars: Bars) -> Self {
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

        for proxy in bars.sockets() {
            let port = Ports::range(Protocol::Tcp, proxy.port()..=proxy.port());
            // A proxy on this host may listen on all of its addresses.
            let is_local = own.iter().any(|net| net.contains(&proxy.ip()));
            let remote = [proxy.ip().into()];
            for net in if is_local { &own[..] } else { &remote } {
                said.entry(*net).or_default().denied.add(&port);
            }
        }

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
            bars,
        }
    }

    pub fn at(&self, address: IpAddr) -> Entry {
        let longest = enclosing(&self.entries, &self.lengths, address.into()).next();
        longest.map(|(_, entry)| entry.clone()).unwrap_or_default()
    }

    /// Whether a rule opens any port of this host's.
    pub fn opens_this_host(&self) -> bool {
        self.open_locally().next().is_some()
    }

    /// Whether a rule opens any port on loopback.
    pub fn opens_loopback(&self) -> bool {
        self.open_locally().any(|net| net.addr().is_loopback())
    }

    fn open_locally(&self) -> impl Iterator<Item = &IpNet> {
        let open = self
            .entries
            .iter()
            .filter(|(_, entry)| entry.local && !entry.open.is_empty());
        open.map(|(net, _)| net)
    }

    /// Whether one of the company's proxies is there.
    pub fn is_barred(&self, address: IpAddr, port: u16) -> bool {
        let is_local = |address| self.at(address).local;
        let mut proxies = self.bars.sockets().filter(|proxy| proxy.port() == port);
        proxies.any(|proxy| proxy.ip() == address || is_local(proxy.ip()) && is_local(address))
    }

    pub fn install(&self, tables: &mut Tables) -> Result<()> {
        let mut networks = HashMap::new();
        for (net, entry) in &self.entries {
            let open = match self.bars.strict && !entry.local {
                true => &Ports::default(),
                false => &entry.open,
            };
            let class = tables.class(class([
                (open, Access::OPEN),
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
        tables.set_networks(&networks)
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
