//! The address rules, flattened so that the longest matching prefix holds all the rules that apply.

use std::collections::{BTreeSet, HashMap};
use std::net::Ipv4Addr;

use ipnet::IpNet;

use super::environment::Environment;
use crate::net::Protocol;
use crate::policy::{Host, Policy, Ports};

/// What the address rules say about a prefix.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NetworkRules {
    /// Ports that are allowed, not denied, and not used by an upstream proxy or a route.
    pub open: Ports,
    pub denied: Ports,
    /// The subset of `denied` that a rule without `quiet` covers.
    pub loud: Ports,
    /// Where an upstream proxy listens.
    pub proxies: Ports,
    /// The ports that belong to a route whose server has this address.
    pub reserved: Ports,
    /// Whether it is loopback or one of this host's addresses.
    pub local: bool,
}

#[derive(Clone)]
pub(super) struct Networks {
    entries: HashMap<IpNet, NetworkRules>,
    lengths: BTreeSet<u8>,
    /// Whether a rule opens any port on loopback.
    pub opens_loopback: bool,
}

impl Networks {
    pub fn new(policy: &Policy, environment: &Environment) -> Self {
        let written = as_written(policy, environment);
        let own = &environment.own;
        let lengths: BTreeSet<_> = written.keys().map(IpNet::prefix_len).collect();
        let is_local = |net: &IpNet| own.iter().any(|own| own.contains(net));
        let localhost = policy.localhost_ports();
        let flatten = |net: &IpNet| {
            let mut entry = NetworkRules {
                local: is_local(net),
                ..NetworkRules::default()
            };
            if entry.local {
                entry.open = localhost.clone();
            }
            for (wider, rules) in enclosing(&written, &lengths, *net) {
                // A wide network does not open this host's own services.
                if !entry.local || is_local(&wider) {
                    entry.open.add(&rules.open);
                }
                entry.denied.add(&rules.denied);
                entry.loud.add(&rules.loud);
                entry.proxies.add(&rules.proxies);
                entry.reserved.add(&rules.reserved);
            }
            entry.open = entry
                .open
                .minus(&entry.denied)
                .minus(&entry.proxies)
                .minus(&entry.reserved);
            (*net, entry)
        };
        let entries: HashMap<_, _> = written.keys().map(flatten).collect();
        let opens_loopback = entries
            .iter()
            .any(|(net, entry)| entry.local && net.addr().is_loopback() && !entry.open.is_empty());
        Self {
            entries,
            lengths,
            opens_loopback,
        }
    }

    /// The rules of the longest prefix that holds all of `net`.
    pub fn at(&self, net: IpNet) -> NetworkRules {
        let longest = enclosing(&self.entries, &self.lengths, net).next();
        longest.map(|(_, entry)| entry.clone()).unwrap_or_default()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&IpNet, &NetworkRules)> {
        self.entries.iter()
    }
}

/// An entry for each prefix that a rule, a local address, a container, a proxy or a route names.
/// Entries do not yet inherit from wider prefixes.
fn as_written(policy: &Policy, environment: &Environment) -> HashMap<IpNet, NetworkRules> {
    let own = &environment.own[..];
    // The kernel's table holds IPv4 as mapped IPv6 addresses. This entry keeps a rule for `::/0`
    // from covering them.
    let all_v4 = IpNet::new_assert(Ipv4Addr::UNSPECIFIED.into(), 0);
    let mut written: HashMap<_, _> = own
        .iter()
        .chain([&all_v4])
        .map(|net| (*net, NetworkRules::default()))
        .collect();
    for rule in policy.allowed_addresses() {
        written.entry(rule.net).or_default().open.add(&rule.ports);
    }
    // A container may be given one of this host's addresses, which must not open the host's services.
    let is_own = |net: &&IpNet| own.iter().any(|own| own.contains(*net));
    for net in environment.containers.iter().filter(|net| !is_own(net)) {
        written.entry(*net).or_default().open.add(&Ports::all());
    }
    for rule in policy.denied_addresses() {
        let entry = written.entry(rule.net).or_default();
        entry.denied.add(&rule.ports);
        if !rule.quiet {
            entry.loud.add(&rule.ports);
        }
    }
    for proxy in environment.proxies.sockets() {
        // A proxy on this host may listen on all of its addresses.
        let is_local = own.iter().any(|net| net.contains(&proxy.ip()));
        let remote = [proxy.ip().into()];
        for net in if is_local { own } else { &remote } {
            let port = Ports::one(Protocol::Tcp, proxy.port());
            written.entry(*net).or_default().proxies.add(&port);
        }
    }
    for (host, ports) in policy.reserved().iter() {
        for net in networks_of(host, environment) {
            written.entry(net).or_default().reserved.add(ports);
        }
    }
    written
}

/// Where a route's server `host` can be reached by address.
fn networks_of(host: &Host, environment: &Environment) -> Vec<IpNet> {
    match host {
        _ if host.is_loopback() => environment.own.clone(),
        Host::Address(address) => vec![(*address).into()],
        Host::Name(name) => environment
            .route_addresses
            .iter()
            .filter(|(server, _)| server == name)
            .map(|(_, address)| (*address).into())
            .collect(),
    }
}

/// The entries that hold `net`, narrowest first.
fn enclosing<'a>(
    entries: &'a HashMap<IpNet, NetworkRules>,
    lengths: &'a BTreeSet<u8>,
    net: IpNet,
) -> impl Iterator<Item = (IpNet, &'a NetworkRules)> {
    lengths
        .range(..=net.prefix_len())
        .rev()
        .filter_map(move |&length| {
            let wider = IpNet::new(net.addr(), length).ok()?.trunc();
            Some((wider, entries.get(&wider)?))
        })
}
