//! What fence's resolver decides: whether a name may be looked up, and which of its addresses to pin.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::Result;

use super::maps::Maps;
use super::pins::Lease;
use super::state::{Firewall, ports_to_pin};
use crate::decision::{ListedName, NameDecision, Route};
use crate::policy::HostName;
use crate::reason::Refusal;

impl<M: Maps> Firewall<M> {
    /// Like [`crate::decision::Ruleset::decide_lookup`], and also by the SRV records seen so far.
    pub fn decide_lookup(
        &self,
        name: &HostName,
        nonexistent_base_name: Option<&HostName>,
        now: Duration,
    ) -> NameDecision {
        let own = self.ruleset.decide_lookup(name, nonexistent_base_name);
        if !own.is_unlisted() {
            return own;
        }
        // An audit also allows the SRV target of an unlisted host, and attributes it to that host.
        let served = self.decide_service_target(name, now).into_iter();
        served
            .filter(|served| self.audit || served.access.is_ok())
            .min_by_key(|served| served.access.is_err())
            .unwrap_or(own)
    }

    /// Notes that an SRV record of `host` names `target`.
    pub fn add_service_target(
        &mut self,
        host: &HostName,
        target: HostName,
        ttl: Duration,
        now: Duration,
    ) {
        self.service_targets.add(target, host, ttl, now);
    }

    /// Pins the addresses in a DNS answer. Returns those that the policy refuses, each with the
    /// reason.
    pub fn pin_answer(
        &mut self,
        decision: &NameDecision,
        addresses: &[IpAddr],
        ttl: Duration,
        now: Duration,
    ) -> Result<Vec<(IpAddr, Refusal)>> {
        let (name, lease) = (&decision.name, Lease { since: now, ttl });
        self.block_if_proxy(&name.asked, addresses)?;
        for served in self.decide_service_target(&name.asked, now) {
            if served.name.listed_as != name.listed_as {
                let hosts = [served.name.listed_as.clone()];
                self.pin_addresses(&served.name, &hosts, addresses, lease)?;
            }
        }
        self.pin_addresses(name, &self.ruleset.server_names(decision), addresses, lease)?;

        let refusal = |&address: &IpAddr| {
            let access = decision.access.as_ref().ok();
            let wanted = &access
                .filter(|_| !self.ruleset.is_localhost(address))?
                .ports;
            let route = Route::resolved(name.clone(), address);
            Some((address, self.ruleset.decide(&route).on_any(wanted).err()?))
        };
        Ok(addresses.iter().filter_map(refusal).collect())
    }

    /// Whether the job could reach `address`. Programs routinely look up the names of their peers,
    /// so a reverse lookup of such an address is not reported as a denial.
    pub fn is_reachable(&self, address: IpAddr) -> bool {
        let address = address.to_canonical();
        let network = self.ruleset.network(address);
        address.is_unspecified()
            || network.local
            || !network.open.is_empty()
            || self.pins.contains(address)
    }

    /// `hosts` are the server names that connections may ask for.
    fn pin_addresses(
        &mut self,
        name: &ListedName,
        hosts: &[HostName],
        addresses: &[IpAddr],
        lease: Lease,
    ) -> Result<()> {
        for &address in addresses {
            let Some(ports) = ports_to_pin(&self.ruleset, self.audit, address, name) else {
                continue;
            };
            for host in hosts {
                (self.pins).pin(
                    &mut self.tables,
                    address,
                    (host, name),
                    ports.clone(),
                    lease,
                )?;
            }
        }
        Ok(())
    }

    /// The decision on `name` for each host whose SRV record has named it.
    fn decide_service_target(&self, name: &HostName, now: Duration) -> Vec<NameDecision> {
        let hosts = self.service_targets.hosts_of(name, now);
        hosts
            .map(|host| self.ruleset.decide_alias(host, name))
            .collect()
    }
}
