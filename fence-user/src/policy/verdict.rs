//! The verdict on one target with the statements behind it, as `fence check` gives it.

use std::net::IpAddr;

use ipnet::IpNet;

use super::merged::{Policy, is_loopback};
use super::name::HostName;
use super::ports::Ports;
use super::rule::{Rule, Target};
use super::statement::{Statement, Term};

/// A target and its ports, asked about on a given host.
pub struct Question<'a> {
    /// With no ports, this asks whether any is open. With ports, whether all of them are.
    pub asked: &'a Rule,
    pub own_addresses: &'a [IpNet],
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

impl Question<'_> {
    pub fn verdict<'p>(&self, policy: &'p Policy) -> Verdict<'p> {
        let (mut allows, mut denies) = (Vec::new(), Vec::new());
        let (mut opened, mut closed) = (Ports::default(), Ports::default());
        for statement in policy.statements() {
            match &statement.term {
                Term::Allow(rule) if self.is_opened_by(rule) => {
                    opened.add(&rule.opens());
                    allows.push(statement);
                }
                Term::Deny(rule) if self.is_closed_by(rule) => {
                    closed.add(&rule.closes());
                    denies.push(statement);
                }
                _ => {}
            }
        }
        let open = opened.minus(&closed);
        let (is_allowed, is_denied) = match &self.asked.ports {
            Some(ports) => (ports.is_within(&open), !denies.is_empty()),
            None => (
                !open.is_empty(),
                !opened.is_empty() || closed == Ports::all(),
            ),
        };
        match (is_allowed, is_denied) {
            (true, _) => Verdict::Allowed {
                by: allows,
                except: denies,
            },
            (false, true) => Verdict::Denied { by: denies },
            (false, false) => Verdict::NotListed,
        }
    }

    /// Whether an allow rule covers the whole target, on one of the ports.
    pub fn is_opened_by(&self, rule: &Rule) -> bool {
        self.asks_for(&rule.opens())
            && match (&rule.target, &self.asked.target) {
                (target, _) if target.is_localhost() => self.is_local(),
                (Target::Network(net), _) if self.is_local() => {
                    let asked = self.network();
                    asked.is_some_and(|asked| {
                        *net == asked || is_loopback(*net) && net.contains(&asked)
                    })
                }
                (Target::Network(net), Target::Network(asked)) => net.contains(asked),
                (target, asked) => covers(target, asked),
            }
    }

    /// Whether the target is this host, which a wide network does not open.
    pub fn is_local(&self) -> bool {
        match self.asked.target {
            Target::Network(net) => {
                is_loopback(net) || self.own_addresses.iter().any(|own| own.contains(&net))
            }
            ref target => target.is_localhost(),
        }
    }

    /// Whether a deny rule covers any of the target, on one of the ports.
    fn is_closed_by(&self, rule: &Rule) -> bool {
        self.asks_for(&rule.closes())
            && match (&rule.target, &self.asked.target) {
                (Target::Everything, _) => true,
                (target, _) if target.is_localhost() => self.network().is_some_and(is_loopback),
                (Target::Network(net), _) => self
                    .network()
                    .is_some_and(|asked| net.contains(&asked) || asked.contains(net)),
                (target, asked) => covers(target, asked) || covers(asked, target),
            }
    }

    fn asks_for(&self, ports: &Ports) -> bool {
        self.asked
            .ports
            .as_ref()
            .is_none_or(|asked| !asked.intersection(ports).is_empty())
    }

    /// The target's addresses, where no lookup is needed to know them.
    fn network(&self) -> Option<IpNet> {
        match self.asked.target {
            Target::Network(net) => Some(net),
            ref target => target
                .is_localhost()
                .then(|| IpAddr::from(std::net::Ipv4Addr::LOCALHOST).into()),
        }
    }
}

/// Whether every name of `inner` is a name of `outer`.
fn covers(outer: &Target, inner: &Target) -> bool {
    let is_below =
        |name: &HostName, parent: &HostName| name.ancestors().any(|above| above == parent.as_str());
    match (outer, inner) {
        (Target::Below(parent), Target::Name(name) | Target::Below(name))
            if is_below(name, parent) =>
        {
            true
        }
        _ => outer == inner,
    }
}
