//! What fence's proxy decides: by which routes a destination may be reached.

use std::net::IpAddr;

use super::maps::Maps;
use super::state::Firewall;
use crate::decision::Route;
use crate::net::{LOOPBACK, Protocol};
use crate::policy::HostName;
use crate::reason::Refusal;

impl<M: Maps> Firewall<M> {
    /// The route for a request by address. It includes a name pinned to that address, since the
    /// client may have looked up a listed name itself.
    pub fn route_to_address(&self, address: IpAddr, port: u16) -> Route {
        let name = self.pins.name_that_opens(address, Protocol::Tcp, port);
        Route {
            name: name.map(|name| self.pins.listed_name(address, name)),
            ..Route::to_address(address)
        }
    }

    /// The routes to `asked` that need no DNS query.
    pub fn known_routes(&self, asked: &Route) -> Vec<Route> {
        let needs_address = |name: &&HostName| asked.address.is_none() || name.is_localhost();
        let Some(name) = asked
            .name
            .as_ref()
            .map(|name| &name.asked)
            .filter(needs_address)
        else {
            return vec![asked.clone()];
        };
        let route = |address| Route {
            address: Some(address),
            ..asked.clone()
        };
        self.known_addresses(name).into_iter().map(route).collect()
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

    /// Returns the `routes` that are open on `port`. If none is, returns all of them with their
    /// refusals, starting with any that is enforced even in an audit.
    pub fn open_routes(
        &self,
        routes: Vec<Route>,
        port: u16,
    ) -> Result<Vec<Route>, Vec<(Route, Refusal)>> {
        let (mut open, mut refused) = (Vec::new(), Vec::new());
        for route in routes {
            match self.ruleset.decide_proxied(&route, port) {
                Ok(_) => open.push(route),
                Err(refusal) => refused.push((route, refusal)),
            }
        }
        refused.sort_by_key(|(_, refusal)| !refusal.is_enforced_in_audit());
        if open.is_empty() {
            Err(refused)
        } else {
            Ok(open)
        }
    }

    /// Whether `host` resolved to `address`, and opens this TCP port there.
    pub fn is_tenant(&self, address: IpAddr, host: &str, port: u16) -> bool {
        self.pins.opens(address, host, Protocol::Tcp, port)
    }
}
