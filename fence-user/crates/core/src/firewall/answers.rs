//! Pins the addresses of a DNS answer, and says which of them the job may not have.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::Result;
use fence_common::lists::ListId;

use super::lease::Lease;
use super::lists::List;
use super::maps::Maps;
use super::pins::{Place, Resolution};
use super::state::Firewall;
use crate::decision::{Destination, NameDecision};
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
        list: ListId,
        host: &HostName,
        target: HostName,
        ttl: Duration,
        now: Duration,
    ) {
        if let Some(list) = self.lists.get_mut(&list)
            && list.service_targets.add(target, host, ttl, now)
        {
            self.service_version = self.service_version.wrapping_add(1);
        }
    }

    /// Opens the `addresses` that the name of `decision` resolved to, as far as the policy allows.
    pub fn pin_answer(
        &mut self,
        list: ListId,
        decision: &NameDecision,
        addresses: &[IpAddr],
        ttl: Duration,
        now: Duration,
    ) -> Result<PinnedAnswer> {
        let name = &decision.name;
        let lease = Lease { since: now, ttl };
        self.block_if_proxy(&name.asked, addresses)?;
        let mut server_names = Vec::new();
        for served in self.list(list).decide_service_target(&name.asked, now) {
            if served.name.listed_as != name.listed_as {
                server_names.push((served.name.listed_as.clone(), served.name));
            }
        }
        let own = self.list(list).ruleset.server_names(decision).into_iter();
        server_names.extend(own.map(|server_name| (server_name, name.clone())));
        for (server_name, name) in server_names {
            for &address in addresses {
                self.pin(&Resolution {
                    place: Place { list, address },
                    server_name: server_name.clone(),
                    name: name.clone(),
                    lease,
                })?;
            }
        }

        let list = self.list(list);
        let refused = list.refused_addresses(decision, addresses);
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
        let withheld = if list.audit {
            Vec::new()
        } else {
            refused.into_iter().map(|(address, _)| address).collect()
        };
        Ok(PinnedAnswer { withheld, denial })
    }
}

impl List<'_> {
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
