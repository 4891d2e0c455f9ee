//! The addresses at which fence's proxy and routes may reach a host.

use std::net::IpAddr;

use super::lists::List;
use crate::decision::{Destination, Relay};
use crate::net::{LOOPBACK, Protocol};
use crate::policy::{Host, HostName};
use crate::reason::Refusal;

/// A host's addresses, split by the decision on each.
pub struct Vetted {
    pub open: Vec<Destination>,
    /// Those whose refusal is enforced even in an audit come first.
    pub refused: Vec<(Destination, Refusal)>,
}

impl List<'_> {
    /// What a request for `host` is judged as, before any lookup.
    pub fn destination_of(&self, relay: Relay, host: &Host, port: u16) -> Destination {
        match (host, relay) {
            (Host::Name(name), _) => self.ruleset.destination_of_name(name),
            (Host::Address(address), Relay::Route(_)) => Destination::by_address(*address),
            // The proxy's client may have looked up a listed name itself.
            (Host::Address(address), Relay::Proxy) => {
                let pinned = self
                    .pins
                    .name_that_opens(self.place(*address), Protocol::Tcp, port);
                Destination {
                    name: pinned.map(|name| self.pins.listed_name(self.place(*address), name)),
                    ..Destination::by_address(*address)
                }
            }
        }
    }

    /// `asked` at each of its addresses that needs no DNS query.
    pub fn known_destinations(&self, asked: &Destination) -> Vec<Destination> {
        let name = match &asked.name {
            Some(name) if asked.address.is_none() || name.asked.is_localhost() => &name.asked,
            _ => return vec![asked.clone()],
        };
        let at = |address| Destination {
            address: Some(address),
            ..asked.clone()
        };
        self.known_addresses(name).into_iter().map(at).collect()
    }

    /// The addresses of `localhost`, or of a name in the hosts file.
    pub fn known_addresses(&self, name: &HostName) -> Vec<IpAddr> {
        if name.is_localhost() {
            return LOOPBACK.into();
        }
        let mut addresses = self.hosts.addresses(name);
        addresses.sort();
        addresses
    }

    /// Decides on TCP `port` of each of `candidates`.
    pub fn vet(&self, relay: Relay, candidates: Vec<Destination>, port: u16) -> Vetted {
        let mut open = Vec::new();
        let mut refused = Vec::new();
        for candidate in candidates {
            match self.ruleset.decide_dial(relay, &candidate, port) {
                Ok(_) => open.push(candidate),
                Err(refusal) => refused.push((candidate, refusal)),
            }
        }
        refused.sort_by_key(|(_, refusal)| !relay.is_enforced_in_audit(refusal));
        Vetted { open, refused }
    }

    /// Whether `server_name` resolved to `address`, and opens this TCP port there.
    pub fn allows_server_name(&self, address: IpAddr, server_name: &str, port: u16) -> bool {
        self.pins
            .opens(self.place(address), server_name, Protocol::Tcp, port)
    }
}
