//! What a decision depends on besides the policy.

use std::net::IpAddr;

use ipnet::IpNet;

use super::proxies::BlockedProxies;
use super::scope::loopback_networks;
use super::search::SearchList;
use crate::policy::HostName;

#[derive(Clone, Debug)]
pub struct Environment {
    /// Loopback and this host's addresses.
    pub own: Vec<IpNet>,
    /// Under `fence attach`, the addresses of covered containers, which are open with no rule.
    pub containers: Vec<IpNet>,
    pub search: SearchList,
    pub proxies: BlockedProxies,
    /// Each address that the server of a route was seen to have.
    pub route_addresses: Vec<(HostName, IpAddr)>,
}

impl Default for Environment {
    fn default() -> Self {
        Self {
            own: loopback_networks().into(),
            containers: Vec::new(),
            search: SearchList::default(),
            proxies: BlockedProxies::default(),
            route_addresses: Vec::new(),
        }
    }
}
