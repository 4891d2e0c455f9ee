//! The decision on a connection that fence itself makes for the job: through its proxy, or on a
//! route.

use super::destination::Destination;
use super::ports::Access;
use super::ruleset::Ruleset;
use crate::net::{DNS_PORT, Protocol};
use crate::policy::{HostName, Ports, Server};
use crate::reason::{Reason, Refusal};

/// The part of fence that makes a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Relay {
    /// The job asked fence's proxy for it, so it needs an allow rule.
    Proxy,
    /// A route of `secrets` or `repos` sends a request on. That needs no allow rule, but deny rules
    /// and the check for unsafe addresses apply.
    Route(NamedBy),
}

/// Who chose the server that a route connects to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NamedBy {
    /// The server is treated as if an exact rule listed it, so it may have a private address.
    Policy,
    /// A forge named it in a reply, as it does the storage of Git LFS.
    Forge,
}

impl Relay {
    /// Whether `refusal` stops the connection even in an audit. On a route every refusal does,
    /// since a credential would be sent.
    pub fn is_enforced_in_audit(self, refusal: &Refusal) -> bool {
        self != Self::Proxy || refusal.is_enforced_in_audit()
    }
}

impl Ruleset {
    /// Whether fence may connect to TCP `port` of `destination`.
    pub fn decide_dial(
        &self,
        relay: Relay,
        destination: &Destination,
        port: u16,
    ) -> Result<Access, Refusal> {
        match relay {
            // Direct queries are redirected to fence's resolver, but a proxied one would reach a
            // real name server, which would look up any name.
            Relay::Proxy if port == DNS_PORT => Err(Reason::DnsPort.into()),
            Relay::Proxy => self.decide(destination).on(Protocol::Tcp, port),
            Relay::Route(named_by) => self.decide_routed(named_by, destination, port),
        }
    }

    /// Decides as if an allow rule listed `port` of the route's server.
    fn decide_routed(
        &self,
        named_by: NamedBy,
        server: &Destination,
        port: u16,
    ) -> Result<Access, Refusal> {
        let mut matches = self.matches(server);
        matches.by_address.reserved = Ports::default();
        // Under a lock, the user's own route reaches no more than the lock's rules do. Its server was
        // found among those when the policy was loaded.
        let is_confined = self.policy().locked() && !self.is_route_of_lock(named_by, server, port);
        if is_confined && named_by == NamedBy::Forge {
            return self.decide_matches(matches).on(Protocol::Tcp, port);
        }
        let own = Ports::one(Protocol::Tcp, port);
        let name = matches.by_name.get_or_insert_default();
        name.allowed.add(&own);
        if named_by == NamedBy::Policy {
            match server.host().filter(|_| is_confined) {
                Some(host) => name.private.add(&self.policy().listed_private_ports(host)),
                None => name.private.add(&own),
            }
            if server.host().is_none_or(HostName::is_localhost) {
                let is_denied =
                    matches.by_address.local && self.policy().localhost().denied.overlaps(&own);
                matches.by_address.open = if is_denied { Ports::default() } else { own };
            }
        }
        self.decide_matches(matches).on(Protocol::Tcp, port)
    }

    fn is_route_of_lock(&self, named_by: NamedBy, server: &Destination, port: u16) -> bool {
        let routes = self.policy().self_opening_routes();
        let is_server = |it: &Server| it.port == port && it.host.name() == server.host();
        match named_by {
            NamedBy::Policy => routes.servers().iter().any(is_server),
            NamedBy::Forge => !routes.repos.is_empty(),
        }
    }
}
