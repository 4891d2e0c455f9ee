//! What a run's own policy says of the traffic in its receipt.

use std::net::IpAddr;

use super::denial::Denial;
use super::limits::LimitId;
use super::missing_rule::exact_target;
use super::model::{Allowed, Receipt};
use crate::decision::{Decision, Destination, Environment, Ruleset};
use crate::net::Protocol;
use crate::policy::Target;

impl Receipt {
    pub(super) fn ruleset(&self) -> anyhow::Result<Ruleset> {
        Ok(Ruleset::new(
            self.policy.to_policy()?,
            Environment::default(),
        ))
    }

    /// The shared rules with the allow rules of every origin.
    pub(super) fn ruleset_of_all_origins(&self) -> anyhow::Result<Ruleset> {
        let mut summary = self.policy.clone();
        let origins = std::mem::take(&mut summary.origins);
        summary
            .allow
            .extend(origins.into_iter().flat_map(|origin| origin.allow));
        Ok(Ruleset::new(summary.to_policy()?, Environment::default()))
    }

    /// Whether its units and containers should each have a list. A CI job's are all the job's.
    pub(super) fn is_of_many_services(&self) -> bool {
        let is_host =
            self.limit(LimitId::WholeHost).is_some() && self.limit(LimitId::CiRunner).is_none();
        is_host || self.run.attached_to.is_some() && !self.policy.origins.is_empty()
    }

    /// Whether `denial` is a try at HTTP/3 that the job did without, since it used TCP as well.
    pub(super) fn fell_back(&self, denial: &Denial) -> bool {
        let is_over_tcp = |row: &Allowed| {
            let is_same_host = match &denial.attempt.host {
                Some(_) => row.host == denial.attempt.host,
                None => row.address == denial.attempt.address,
            };
            is_same_host && row.protocol == Protocol::Tcp && Some(row.port) == denial.attempt.port
        };
        denial.is_http3_attempt() && self.allowed.iter().any(is_over_tcp)
    }

    /// Whether `row` may be traffic with a container. An attachment reaches those with no rule, and
    /// their addresses change.
    pub(super) fn may_be_a_container(&self, row: &Allowed) -> bool {
        row.host.is_none() && self.run.attached_to.is_some()
    }
}

/// Whether a rule allows the address and port of `row`.
pub(super) fn lists_address(ruleset: &Ruleset, row: &Allowed) -> bool {
    exact_target(None, row.address).is_some_and(|target| {
        decide(ruleset, &target, None)
            .on(row.protocol, row.port)
            .is_ok()
    })
}

/// The run's own decision on a target that [`exact_target`] gave, at `address` if that is known.
pub(super) fn decide(ruleset: &Ruleset, target: &Target, address: Option<IpAddr>) -> Decision {
    let destination = match target {
        Target::Network(net) => Destination::by_address(net.addr()),
        Target::Name(name) | Target::Below(name) => ruleset.destination_of_name(name),
        Target::Pattern(_) | Target::Everything => Destination::default(),
    };
    ruleset.decide(&Destination {
        address: address.or(destination.address),
        ..destination
    })
}
