//! The decision on one target and the statements that caused it, for `fence check`.

use ipnet::IpNet;

use super::ports::Decision;
use super::ruleset::{Matches, Ruleset};
use crate::net::LOOPBACK;
use crate::policy::{HostName, Ports, Rule, Statement, Target, Term, is_loopback};

/// A query about a target and its ports, under one [`Ruleset`].
pub struct Question<'a> {
    /// With no ports, this asks whether any is open. With ports, whether all of them are.
    pub asked: &'a Rule,
    ruleset: &'a Ruleset,
    /// The target, plus its search-domain expansion if the policy lists it under that name.
    targets: Vec<Target>,
    decision: Decision,
}

/// The answer to a [`Question`].
pub enum Verdict<'a> {
    Allowed {
        by: Vec<&'a Statement>,
        except: Vec<&'a Statement>,
    },
    Denied {
        by: Vec<&'a Statement>,
    },
    NotListed,
}

impl<'a> Question<'a> {
    pub fn new(asked: &'a Rule, ruleset: &'a Ruleset) -> Self {
        let mut targets = vec![asked.target.clone()];
        let decision = match &asked.target {
            Target::Name(name) => {
                let destination = ruleset.destination_of_name(name);
                let listed_as = destination.host().filter(|host| *host != name);
                targets.extend(listed_as.cloned().map(Target::Name));
                ruleset.decide(&destination)
            }
            target if target.is_localhost() => {
                ruleset.decide(&ruleset.destination_of_name(&HostName::localhost()))
            }
            Target::Network(net) => ruleset.decide_matches(Matches {
                address: Some(net.addr()),
                by_address: ruleset.network(*net),
                ..Matches::default()
            }),
            wildcard => ruleset.decide_matches(Matches {
                by_name: Some(ruleset.policy().sum(wildcard)),
                ..Matches::default()
            }),
        };
        Self {
            asked,
            ruleset,
            targets,
            decision,
        }
    }

    pub fn verdict(&self) -> Verdict<'a> {
        let mut allows = Vec::new();
        let mut denies = Vec::new();
        let mut closed = Ports::default();
        for statement in self.ruleset.policy().statements() {
            match &statement.term {
                Term::Allow(rule) if self.is_opened_by(rule) => allows.push(statement),
                Term::Deny(rule) if self.is_closed_by(rule) => {
                    closed.add(&rule.closes());
                    denies.push(statement);
                }
                _ => {}
            }
        }
        // The decision is about the target as a whole. A deny rule may also close a part of a
        // wildcard or of a network.
        let open = self.decision.open.all().minus(&closed);
        let is_allowed = match &self.asked.ports {
            Some(ports) => ports.is_within(&open),
            None => !open.is_empty(),
        };
        let is_denied = match &self.asked.ports {
            Some(_) => !denies.is_empty(),
            None => !allows.is_empty() || closed == Ports::all(),
        };
        if is_allowed {
            Verdict::Allowed {
                by: allows,
                except: denies,
            }
        } else if is_denied {
            Verdict::Denied { by: denies }
        } else {
            Verdict::NotListed
        }
    }

    /// Whether to cite an allow rule: whether it covers the whole target, on one of the ports.
    pub fn is_opened_by(&self, rule: &Rule) -> bool {
        self.asks_for(&rule.opens())
            && match (&rule.target, self.network()) {
                (target, _) if target.is_localhost() => self.is_local(),
                (Target::Network(net), Some(asked)) => {
                    net.contains(&asked) && (!self.is_local() || self.ruleset.network(*net).local)
                }
                (target, _) => self.targets.iter().any(|asked| target.covers(asked)),
            }
    }

    /// Whether the target is this host, which a wide network does not open.
    pub fn is_local(&self) -> bool {
        self.network()
            .is_some_and(|net| self.ruleset.network(net).local)
    }

    /// Whether to cite a deny rule: whether it covers any of the target, on one of the ports.
    fn is_closed_by(&self, rule: &Rule) -> bool {
        // Rules on `localhost` also hold for this host's other addresses, unless an address rule
        // opens those.
        let closes_local = || self.is_local() && !self.decision.open.all().overlaps(&rule.closes());
        self.asks_for(&rule.closes())
            && match (&rule.target, self.network()) {
                (Target::Everything, _) => true,
                (target, asked) if target.is_localhost() => {
                    asked.is_some_and(is_loopback) || closes_local()
                }
                (Target::Network(net), Some(asked)) => {
                    net.contains(&asked)
                        || asked.contains(net)
                        || net.contains(&LOOPBACK[0]) && closes_local()
                }
                (target, _) => self.targets.iter().any(|asked| target.overlaps(asked)),
            }
    }

    fn asks_for(&self, ports: &Ports) -> bool {
        self.asked
            .ports
            .as_ref()
            .is_none_or(|asked| asked.overlaps(ports))
    }

    /// The target's addresses, where no lookup is needed to know them.
    fn network(&self) -> Option<IpNet> {
        match &self.asked.target {
            Target::Network(net) => Some(*net),
            target => target.is_localhost().then(|| LOOPBACK[0].into()),
        }
    }
}
