//! Adds host names and reasons to the kernel's events, which have only addresses and ports.

use std::net::IpAddr;

use fence_common::address::{TCP, Target};
use fence_common::event::Cause;
use fence_common::table::PeerKey;

use super::lists::List;
use super::maps::{Maps, peer_of};
use super::state::Firewall;
use crate::decision::Destination;
use crate::net::Protocol;
use crate::policy::HostName;
use crate::reason::{Reason, Refusal};
use crate::receipt::Endpoint;

const HTTPS_PORT: u16 = 443;

impl List<'_> {
    pub fn endpoint(&self, key: &PeerKey) -> Endpoint {
        let (address, protocol, port) = peer_of(key);
        Endpoint {
            host: self.host_of(key).map(|host| host.to_string()),
            address: Some(address),
            port,
            protocol,
        }
    }

    /// The host that an allowed connection is attributed to. If the connection gave no name, this
    /// is the name that last resolved to its address, or else another of its names that allows the
    /// port.
    pub fn host_of(&self, key: &PeerKey) -> Option<HostName> {
        let (address, protocol, port) = peer_of(key);
        if self.ruleset.network(address).local {
            return Some(HostName::localhost());
        }
        let opens = |name: &&HostName| {
            let destination = Destination::by_name((*name).clone().into());
            self.audit
                || self
                    .ruleset
                    .decide(&destination)
                    .open
                    .contains(protocol, port)
        };
        let other = || {
            self.pins
                .name_that_opens(self.place(address), protocol, port)
        };
        self.name_of(key).filter(opens).or_else(other).cloned()
    }

    /// The name in the kernel's event, or else the address's first name in the hosts file.
    pub fn name_of(&self, key: &PeerKey) -> Option<&HostName> {
        let in_hosts_file = || self.hosts.0.get(&key.target.address.into())?.first();
        self.pins.names.get(key.name).or_else(in_hosts_file)
    }

    /// Whether an address rule or a pinned name opens this port.
    fn is_listed(&self, address: IpAddr, protocol: Protocol, port: u16) -> bool {
        self.ruleset.network(address).open.contains(protocol, port)
            || self
                .pins
                .name_that_opens(self.place(address), protocol, port)
                .is_some()
    }
}

impl<M: Maps> Firewall<M> {
    /// Why the kernel refused `key` to a process of `list`.
    pub fn why_refused(&self, list: &List, key: &PeerKey, cause: Cause) -> Refusal {
        let (address, protocol, port) = peer_of(key);
        let name = list.name_of(key).filter(|_| cause != Cause::HOST_SERVICE);
        let destination = Destination {
            name: name.map(|name| self.pins.listed_name(list.place(address), name)),
            ..Destination::by_address(address)
        };
        let refusal = list.ruleset.decide(&destination).on(protocol, port).err();
        let is_open_to_proxy = || list.is_listed(address, protocol, port);
        let reason = match (cause, refusal) {
            (Cause::NAME_MISMATCH, _) => Reason::NameMismatch,
            (Cause::NAME_MISSING, _) => Reason::NameMissing,
            (Cause::UNKNOWN_PROTOCOL, _) => Reason::UnknownProtocol,
            (Cause::PASSED_SOCKET, _) => Reason::PassedSocket,
            (Cause::IP_OPTIONS, _) => Reason::IpOptions,
            (Cause::REVOKED, _) => Reason::Revoked,
            (Cause::UNLISTED, _) if self.tables.proxy_only && is_open_to_proxy() => {
                Reason::NotProxied
            }
            (_, Some(mut refusal)) => {
                refusal.quiet |=
                    refusal.reason == Reason::PortNotListed && self.may_be_http3(list, key);
                return refusal;
            }
            // The policy or the host has changed since the kernel's verdict.
            (Cause::HOST_SERVICE, None) => Reason::HostService,
            (Cause::DENIED_ADDRESS, None) => Reason::DeniedAddress,
            (_, None) => Reason::NotListed,
        };
        reason.into()
    }

    /// Whether `key` is a datagram to where a browser would try HTTP/3 before it falls back to TCP.
    ///
    /// A client learns of HTTP/3 on a port other than 443 from a reply over TCP. Without that
    /// condition, a rule with no ports would silence all of a host's UDP, such as NTP.
    fn may_be_http3(&self, list: &List, key: &PeerKey) -> bool {
        let (address, protocol, port) = peer_of(key);
        let over_tcp = PeerKey::new(
            Target::new(key.target.address, port, TCP),
            key.name,
            key.cgroup,
        );
        protocol == Protocol::Udp
            && list.is_listed(address, Protocol::Tcp, port)
            && (port == HTTPS_PORT || self.maps().peer_stats(&over_tcp).is_some())
    }
}
