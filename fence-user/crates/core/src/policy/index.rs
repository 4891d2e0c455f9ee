//! Name matching: one hash lookup for each label, however many rules there are. Only patterns with
//! an inner wildcard are tried one by one, and only those of the name's own domains.

use std::collections::HashMap;

use super::host_pattern::{self, HostPattern};
use super::name::HostName;
use super::ports::Ports;
use super::rule::Rule;
use super::target::Target;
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
    /// Grouped by the domain after the last wildcard, which may be empty.
    patterns: HashMap<String, HashMap<HostPattern, MatchedPorts>>,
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
            Target::Pattern(pattern) => {
                let domain = pattern.domain().map_or("", HostName::as_str);
                let group = self.patterns.entry(domain.into()).or_default();
                Some(group.entry(pattern.clone()).or_default())
            }
            Target::Everything => Some(&mut self.everything),
            Target::Network(_) => None,
        }
    }

    /// The sum of the rules that match `name`.
    pub fn name(&self, name: &HostName) -> MatchedPorts {
        self.sum(name.as_str(), name.is_localhost(), self.exact.get(name))
    }

    pub fn has_exact_allow_rule(&self, name: &HostName) -> bool {
        self.exact
            .get(name)
            .is_some_and(|sum| !sum.allowed.is_empty())
    }

    /// The sum of the rules that match every name of a wildcard.
    pub fn wildcard(&self, target: &Target) -> MatchedPorts {
        self.sum(&target.to_string(), target.is_localhost(), None)
    }

    /// A deny rule on `*` covers this host, but an allow rule on `*` does not open it.
    pub fn localhost(&self) -> MatchedPorts {
        let denied_everywhere = MatchedPorts {
            denied: self.everything.denied.clone(),
            loud: self.everything.loud.clone(),
            ..MatchedPorts::default()
        };
        denied_everywhere.plus(&self.localhost)
    }

    /// `text` is a name or a pattern.
    fn sum(&self, text: &str, is_localhost: bool, exact: Option<&MatchedPorts>) -> MatchedPorts {
        if is_localhost {
            return self.localhost();
        }
        let domains = || text.match_indices('.').map(|(dot, _)| &text[dot + 1..]);
        let below = domains().filter_map(|domain| self.below.get(domain));
        let patterns = domains()
            .chain([""])
            .filter_map(|domain| self.patterns.get(domain))
            .flatten()
            .filter(|(pattern, _)| host_pattern::covers(pattern.as_ref(), text))
            .map(|(_, sum)| sum);
        below
            .chain(patterns)
            .chain(exact)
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

    /// Takes `ports` out of what the rules allow, as if they had never been listed.
    pub fn withdraw(&mut self, ports: &Ports) {
        if !ports.is_empty() {
            self.allowed = self.allowed.minus(ports);
            self.unchecked = self.unchecked.minus(ports);
            self.private = self.private.minus(ports);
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
