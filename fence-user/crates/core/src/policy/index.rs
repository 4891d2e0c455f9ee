//! Name matching: one hash lookup for each label, however many rules there are.

use std::collections::HashMap;

use super::name::HostName;
use super::ports::Ports;
use super::rule::{Rule, Target};
use crate::reason::{Reason, Refusal};

/// What a listed name may be used for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct NameAccess {
    /// Allowed and not denied; never empty.
    pub ports: Ports,
    /// The subset with `check_name: false`.
    pub unchecked: Ports,
    /// The subset on which a private address passes.
    pub private: Ports,
}

/// The ports of all the rules that match one target.
#[derive(Clone, Debug, Default)]
pub struct MatchedPorts {
    pub allowed: Ports,
    pub unchecked: Ports,
    pub private: Ports,
    pub denied: Ports,
    /// The subset of `denied` that a rule without `quiet` covers.
    pub loud: Ports,
}

/// The rules on names, summed by target.
#[derive(Clone, Debug, Default)]
pub(super) struct NameIndex {
    exact: HashMap<HostName, MatchedPorts>,
    below: HashMap<HostName, MatchedPorts>,
    /// All names under `localhost` resolve to loopback, so they share their rules.
    localhost: MatchedPorts,
    everything: MatchedPorts,
}

impl NameIndex {
    /// The sum that a rule on `target` goes into; none for addresses.
    pub fn entry(&mut self, target: &Target) -> Option<&mut MatchedPorts> {
        match target {
            _ if target.is_localhost() => Some(&mut self.localhost),
            Target::Name(name) => Some(self.exact.entry(name.clone()).or_default()),
            Target::Below(name) => Some(self.below.entry(name.clone()).or_default()),
            Target::Everything => Some(&mut self.everything),
            Target::Network(_) => None,
        }
    }

    /// The sum of the rules that match `name`.
    pub fn name(&self, name: &HostName) -> MatchedPorts {
        self.sum(name, &self.exact)
    }

    pub fn has_exact_allow_rule(&self, name: &HostName) -> bool {
        self.exact
            .get(name)
            .is_some_and(|sum| !sum.allowed.is_empty())
    }

    /// The sum of the rules that match every name below `name`.
    pub fn below(&self, name: &HostName) -> MatchedPorts {
        self.sum(name, &self.below)
    }

    pub fn localhost(&self) -> MatchedPorts {
        self.everything.clone().plus(&self.localhost)
    }

    fn sum(&self, name: &HostName, own: &HashMap<HostName, MatchedPorts>) -> MatchedPorts {
        if name.is_localhost() {
            return self.localhost();
        }
        let wildcards = name.ancestors().filter_map(|parent| self.below.get(parent));
        wildcards
            .chain(own.get(name))
            .fold(self.everything.clone(), MatchedPorts::plus)
    }
}

impl MatchedPorts {
    pub fn allow(&mut self, rule: &Rule) {
        let ports = rule.opens();
        self.allowed.add(&ports);
        if rule.private {
            self.private.add(&ports);
        }
        if !rule.check_name {
            self.unchecked.add(&ports);
        }
    }

    pub fn deny(&mut self, rule: &Rule) {
        let ports = rule.closes();
        self.denied.add(&ports);
        if !rule.quiet {
            self.loud.add(&ports);
        }
    }

    /// The decision on a lookup, which has no port.
    pub fn access(&self) -> Result<NameAccess, Refusal> {
        let ports = self.allowed.minus(&self.denied);
        if !ports.is_empty() {
            return Ok(NameAccess {
                unchecked: self.unchecked.intersection(&ports),
                private: self.private.intersection(&ports),
                ports,
            });
        }
        // Report `Denied` only if deny rules cover every relevant port. With just `*:22`, an
        // unlisted name is still `NotListed`.
        let wanted = if self.allowed.is_empty() {
            &Ports::all()
        } else {
            &self.allowed
        };
        Err(if wanted.is_within(&self.denied) {
            Refusal {
                reason: Reason::Denied,
                quiet: !wanted.is_within(&self.loud),
            }
        } else {
            Reason::NotListed.into()
        })
    }

    pub fn plus(mut self, other: &Self) -> Self {
        self.allowed.add(&other.allowed);
        self.unchecked.add(&other.unchecked);
        self.private.add(&other.private);
        self.denied.add(&other.denied);
        self.loud.add(&other.loud);
        self
    }
}
