//! Comparing policies: whether a term would widen one, and what differs between two.

use std::path::PathBuf;

use super::files::FileMode;
use super::merged::{Policy, is_loopback};
use super::policy_path::PolicyPath;
use super::rule::Rule;
use super::selector::OriginTerm;
use super::statement::Term;
use super::target::Target;

/// What differs between two policies, one line for each term.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Changes {
    pub widened: Vec<String>,
    pub narrowed: Vec<String>,
}

impl Policy {
    pub fn changes_from(&self, old: &Self) -> Changes {
        let mut changes = Changes::default();
        for term in self.terms_beyond(old) {
            let side = if term.restricts() {
                &mut changes.narrowed
            } else {
                &mut changes.widened
            };
            side.push(term.to_string());
        }
        for term in old.terms_beyond(self) {
            let side = if term.restricts() {
                &mut changes.widened
            } else {
                &mut changes.narrowed
            };
            side.push(format!("no longer: {term}"));
        }
        let before = old.files().mode;
        let after = self.files().mode;
        if before != after {
            let side = if after > before {
                &mut changes.narrowed
            } else {
                &mut changes.widened
            };
            side.push(format!("files {after}, was {before}"));
        }
        changes
    }

    /// The terms of this policy that `other` does not imply, but for the file mode.
    fn terms_beyond(&self, other: &Self) -> impl Iterator<Item = &Term> {
        let terms = self.statements().iter().map(|statement| &statement.term);
        terms.filter(|term| !matches!(term, Term::FileMode(_)) && !other.implies(term))
    }

    /// Whether it differs from `old` in something that is fixed when the jail is built.
    pub fn needs_restart_after(&self, old: &Self) -> bool {
        self.files() != old.files()
            || self.hidden_env() != old.hidden_env()
            || self.passed_env() != old.passed_env()
            || self.routes() != old.routes()
            || self.listen() != old.listen()
            || self.sockets() != old.sockets()
            || self.all_sockets() != old.all_sockets()
            || self.agents().ne(old.agents())
            || self.nested() != old.nested()
            || self.proxy() != old.proxy()
            || self.upstream_proxy() != old.upstream_proxy()
    }

    /// Whether adding `term` would change nothing.
    pub(super) fn implies(&self, term: &Term) -> bool {
        self.has_term(term)
            || match term {
                Term::Allow(rule) => self.opens(rule),
                Term::Deny(rule) => {
                    let sum = self.sum(&rule.target);
                    let loud = rule.closes().intersection(&sum.loud);
                    if rule.quiet {
                        loud.is_empty() && rule.closes().is_within(&sum.denied)
                    } else {
                        loud == rule.closes()
                    }
                }
                Term::Listen(ports) => ports.is_within(self.listen()),
                Term::Socket(place) => {
                    self.all_sockets()
                        || place
                            .as_socket()
                            .is_some_and(|socket| self.sockets().contains(&socket))
                }
                Term::FileMode(mode) => *mode == self.files().mode,
                // A path below a writable one is not implied, because listing it also lifts its
                // protection.
                Term::Write(place) => is_among(place, &self.files().write),
                _ => false,
            }
    }

    /// Whether a job could do something with `term` that it cannot do under this policy alone.
    pub(super) fn is_widened_by(&self, term: &Term) -> bool {
        let files = self.files();
        match term {
            Term::Deny(rule) => rule.quiet && !self.implies(term),
            Term::ForOrigin(_, OriginTerm::Deny(rule)) => rule.quiet && !self.implies(term),
            Term::FileMode(mode) => *mode < files.mode,
            Term::Write(_)
            | Term::GitWrites
            | Term::StartIn(_)
            | Term::Reveal(_)
            | Term::PassEnv(_)
                if files.mode == FileMode::Host =>
            {
                false
            }
            Term::Unhide(_) if files.mode == FileMode::Host && !files.hides_anything() => false,
            _ => !term.restricts() && !self.implies(term),
        }
    }

    /// Whether the deny rules would leave nothing of the allow rule `rule`.
    pub fn closes(&self, rule: &Rule) -> bool {
        rule.opens().is_within(&self.sum(&rule.target).denied)
    }

    /// Whether an allow rule matches `target`, on any port.
    pub fn opens_a_port_of(&self, target: &Target) -> bool {
        !self.sum(target).allowed.is_empty()
    }

    /// Whether the allow rules already imply `rule`.
    pub fn opens(&self, rule: &Rule) -> bool {
        // A wide network does not open this host's addresses, so it implies no rule for just one.
        if let Target::Network(net) = rule.target
            && (is_loopback(net) || net.prefix_len() == net.max_prefix_len())
        {
            return rule.opens().is_within(&self.exactly(net).allowed);
        }
        let sum = self.sum(&rule.target);
        let ports = rule.opens();
        ports.is_within(&sum.allowed)
            && (!rule.private || ports.is_within(&sum.private))
            && (rule.check_name || ports.is_within(&sum.unchecked))
    }
}

fn is_among(place: &PolicyPath, paths: &[PathBuf]) -> bool {
    place.pattern.is_none() && place.path.as_ref().is_some_and(|path| paths.contains(path))
}
