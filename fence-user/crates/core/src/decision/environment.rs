//! What a decision depends on besides the policy.

use ipnet::IpNet;

use super::proxies::BlockedProxies;
use super::scope::loopback_networks;
use super::search::SearchList;

#[derive(Clone, Debug)]
pub struct Environment {
    /// Loopback and this host's addresses.
    pub own: Vec<IpNet>,
    /// Under `fence attach`, the addresses of covered containers, which are open with no rule.
    pub containers: Vec<IpNet>,
    pub search: SearchList,
    pub proxies: BlockedProxies,
}

impl Default for Environment {
    fn default() -> Self {
        Self {
            own: loopback_networks().into(),
            containers: Vec::new(),
            search: SearchList::default(),
            proxies: BlockedProxies::default(),
        }
    }
}
