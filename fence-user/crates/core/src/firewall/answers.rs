//! Pins the addresses of a DNS answer, and says which of them the job may not have.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::Result;

use super::maps::Maps;
use super::pins::{Lease, NewPin};
use super::state::{Firewall, ports_to_pin};
use crate::decision::{Destination, ListedName, NameDecision};
use crate::policy::HostName;
use crate::reason::Refusal;

/// What became of an answer's addresses.
pub struct PinnedAnswer {
    /// The addresses to remove before the job sees the answer. An audit removes none.
    pub withheld: Vec<IpAddr>,
    /// If every address was refused, the first of them and the refusal to report.
    pub denial: Option<(IpAddr, Refusal)>,
}

impl<M: Maps> Firewall<M> {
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

    /// Opens the `addresses` that the name of `decision` resolved to, as far as the policy allows.
    pub fn pin_answer(
        &mut self,
        decision: &NameDecision,
        addresses: &[IpAddr],
        ttl: Duration,
        now: Duration,
    ) -> Result<PinnedAnswer> {
        let name = &decision.name;
        let lease = Lease { since: now, ttl };
        self.block_if_proxy(&name.asked, addresses)?;
        for served in self.decide_service_target(&name.asked, now) {
            if served.name.listed_as != name.listed_as {
                let server_names = [served.name.listed_as.clone()];
                self.pin_addresses(&served.name, &server_names, addresses, lease)?;
            }
        }
        self.pin_addresses(name, &self.ruleset.server_names(decision), addresses, lease)?;

        let refused = self.refused_addresses(decision, addresses);
        let mut denial = None;
        if refused.len() == addresses.len()
            && let Some((address, first)) = refused.first()
        {
            let refusal = Refusal {
                reason: first.reason.clone(),
                quiet: refused.iter().all(|(_, refusal)| refusal.quiet),
            };
            denial = Some((*address, refusal));
        }
        let withheld = if self.audit {
            Vec::new()
        } else {
            refused.into_iter().map(|(address, _)| address).collect()
        };
        Ok(PinnedAnswer { withheld, denial })
    }

    /// `server_names` are those that a TLS or HTTP client may ask these addresses for.
    fn pin_addresses(
        &mut self,
        name: &ListedName,
        server_names: &[HostName],
        addresses: &[IpAddr],
        lease: Lease,
    ) -> Result<()> {
        for &address in addresses {
            let Some(ports) = ports_to_pin(&self.ruleset, self.audit, address, name) else {
                continue;
            };
            for server_name in server_names {
                let pin = NewPin {
                    address,
                    server_name,
                    name,
                    ports: ports.clone(),
                    lease,
                };
                self.pins.pin(&mut self.tables, pin)?;
            }
        }
        Ok(())
    }

    /// The addresses on which none of the name's ports is open, each with the reason.
    fn refused_addresses(
        &self,
        decision: &NameDecision,
        addresses: &[IpAddr],
    ) -> Vec<(IpAddr, Refusal)> {
        // Only an audit resolves a denied name, and it has reported the name already.
        let Ok(access) = &decision.access else {
            return Vec::new();
        };
        let mut refused = Vec::new();
        for &address in addresses {
            if self.ruleset.is_localhost(address) {
                continue;
            }
            let destination = Destination::resolved(decision.name.clone(), address);
            if let Err(refusal) = self.ruleset.decide(&destination).on_any(&access.ports) {
                refused.push((address, refusal));
            }
        }
        refused
    }
}
