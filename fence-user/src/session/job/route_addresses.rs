//! Finds the addresses of the routes' servers, so that no rule for a network gets round a route.

use std::net::{IpAddr, ToSocketAddrs};

use fence_core::policy::{Host, HostName, Policy, overruled_by_route};
use fence_core::warning::Warning;

/// Blocks while it resolves them. A server that does not resolve now has its addresses closed
/// when its route first finds them.
pub fn resolve(policy: &Policy, warnings: &mut Vec<Warning>) -> Vec<(HostName, IpAddr)> {
    let mut found = Vec::new();
    if policy.allow_rules().is_empty() {
        return found;
    }
    for server in policy.routes().servers() {
        let Some(name) = server.host.name().filter(|name| !name.is_localhost()) else {
            continue;
        };
        let sockets = (name.as_str(), server.port).to_socket_addrs();
        let addresses = Vec::from_iter(sockets.into_iter().flatten().map(|it| it.ip()));
        let reserved = policy.reserved().at(&server.host);
        let is_listed = |host: &Host| policy.listed_ports(host).overlaps(&reserved);
        // A rule for the name itself was warned of when the policy was loaded.
        if !is_listed(&server.host) && addresses.iter().any(|it| is_listed(&Host::from(*it))) {
            warnings.push(Warning::SetUp(overruled_by_route(&format!(
                "an address of {name}"
            ))));
        }
        found.extend(addresses.into_iter().map(|address| (name.clone(), address)));
    }
    found
}
