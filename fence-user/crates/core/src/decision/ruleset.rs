//! Decides which ports of a destination are allowed. The precedence of rules is defined here.

use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;

use super::destination::Destination;
use super::environment::Environment;
use super::networks::{NetworkRules, Networks};
use super::ports::{Access, Decision, FirstMatch, OpenPorts};
use super::scope::{Scope, embedded, scope};
use super::search::SearchList;
use crate::net::Protocol;
use crate::policy::{MatchedPorts, Policy, Ports, Rule, SSH_PORTS};
use crate::reason::Reason;

/// A policy combined with the [`Environment`] of one host.
#[derive(Clone)]
pub struct Ruleset {
    policy: Arc<Policy>,
    environment: Environment,
    networks: Networks,
}

/// The rules that match a destination.
#[derive(Default)]
pub(super) struct Matches {
    pub by_name: Option<MatchedPorts>,
    /// The ports on which the name is that of an upstream proxy.
    pub proxy_ports: Ports,
    /// For a network, its first address.
    pub address: Option<IpAddr>,
    pub by_address: NetworkRules,
    pub is_resolved: bool,
}

impl Ruleset {
    pub fn new(policy: impl Into<Arc<Policy>>, environment: Environment) -> Self {
        let policy = policy.into();
        Self {
            networks: Networks::new(&policy, &environment),
            policy,
            environment,
        }
    }

    pub fn policy(&self) -> &Arc<Policy> {
        &self.policy
    }

    pub fn environment(&self) -> &Environment {
        &self.environment
    }

    pub fn set_search_list(&mut self, search: SearchList) {
        self.environment.search = search;
    }

    pub fn decide(&self, destination: &Destination) -> Decision {
        self.decide_matches(self.matches(destination))
    }

    /// The ports that `rule` would open on `address`, for a name that only it matches.
    pub fn could_open(&self, rule: &Rule, address: IpAddr) -> OpenPorts {
        let mut by_name = MatchedPorts::default();
        by_name.allow(rule);
        let matches = Matches {
            by_name: Some(by_name),
            is_resolved: true,
            ..self.matches(&Destination::by_address(address))
        };
        self.decide_matches(matches).open
    }

    pub(super) fn matches(&self, destination: &Destination) -> Matches {
        let name = destination.name.as_ref();
        let proxies = &self.environment.proxies;
        Matches {
            by_name: name.map(|name| self.policy.matches(&name.listed_as, &name.asked)),
            proxy_ports: name
                .map(|name| proxies.ports_of(&name.asked))
                .unwrap_or_default(),
            address: destination.address,
            by_address: destination
                .address
                .map(|address| self.network(address))
                .unwrap_or_default(),
            is_resolved: destination.is_resolved,
        }
    }

    /// The order of these steps is the precedence of the rules.
    pub(super) fn decide_matches(&self, matches: Matches) -> Decision {
        let has_name = matches.by_name.is_some();
        let name = matches.by_name.unwrap_or_default();
        let network = matches.by_address;
        let mut ports = FirstMatch::default();

        // 1. An upstream proxy is closed, whatever the policy says.
        ports.refuse(&network.proxies, Reason::UpstreamProxy);
        ports.refuse(&matches.proxy_ports, Reason::UpstreamProxy);

        // 2. A deny rule beats every allow rule.
        let loud = network.loud.union(&name.loud);
        ports.deny(&network.denied, Reason::DeniedAddress, &loud);
        ports.deny(&name.denied, Reason::Denied, &loud);

        // 3. Address rules and `localhost` rules. Only these can open this host's own services.
        if !matches.is_resolved || matches.address.is_some_and(|it| self.is_localhost(it)) {
            ports.allow(&network.open, Access::Open);
            if network.local {
                let localhost = self.policy.localhost();
                ports.deny(&localhost.denied, Reason::Denied, &localhost.loud);
                return ports.otherwise(Reason::HostService);
            }
        }

        // 4. Name rules do not allow denied, unsafe or (under a wildcard) private addresses.
        if let Some(address) = matches.address.filter(|_| has_name) {
            if let Some(inner) = embedded(address) {
                let inner = self.network(IpAddr::from(inner));
                ports.refuse(&inner.proxies, Reason::UpstreamProxy);
                ports.deny(&inner.denied, Reason::DeniedAddress, &inner.loud);
            }
            match scope(address, &self.environment.own) {
                Scope::Unsafe => return ports.otherwise(Reason::UnsafeAddress),
                Scope::Private => {
                    ports.refuse(&name.allowed.minus(&name.private), Reason::PrivateAddress);
                }
                Scope::Public => {}
            }
        }

        // 5. Another name may share the address of a route's server. Only the name check keeps the
        // job to that name, and ssh has none.
        let ssh = SSH_PORTS.map(|port| Ports::one(Protocol::Tcp, port));
        for port in ssh.iter().filter(|port| port.overlaps(&network.reserved)) {
            ports.refuse(port, Reason::OutsideRoute);
        }

        // 6. Name rules. Only TCP has a server name to check, and an address rule needs none.
        let tcp = Ports::range(Protocol::Tcp, 1..=u16::MAX);
        let exempt = name.unchecked.minus(&network.reserved).union(&network.open);
        let checked = name.allowed.intersection(&tcp).minus(&exempt);
        ports.allow(&checked, Access::Checked);
        ports.allow(&name.allowed, Access::Open);

        let has_other_ports = if has_name {
            !name.allowed.is_within(&name.denied)
        } else {
            !network.open.is_empty()
        };
        if has_other_ports {
            ports.otherwise(Reason::PortNotListed)
        } else {
            ports.otherwise(Reason::NotListed)
        }
    }

    /// The address rules on all of `net`, which may be one address.
    pub fn network(&self, net: impl Into<IpNet>) -> NetworkRules {
        self.networks.at(net.into())
    }

    /// Each prefix that has rules of its own.
    pub fn networks(&self) -> impl Iterator<Item = (&IpNet, &NetworkRules)> {
        self.networks.iter()
    }

    /// Whether a listed name that resolves to `address` is treated as `localhost`. Some development
    /// tools use public names that resolve to 127.0.0.1.
    pub fn is_localhost(&self, address: IpAddr) -> bool {
        address.is_loopback() && self.networks.opens_loopback
    }

    /// Whether a rule opens any port of this host.
    pub fn opens_this_host(&self) -> bool {
        self.networks()
            .any(|(_, rules)| rules.local && !rules.open.is_empty())
    }
}
