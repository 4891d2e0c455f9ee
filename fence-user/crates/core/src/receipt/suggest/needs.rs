//! The allow rules that runs needed, each with the commands that needed it.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;

use crate::decision::{Access, Ruleset, Scope, scope};
use crate::net::Protocol;
use crate::origin::Origin;
use crate::policy::{Draft, Policy, Ports, Rule, Selector, Target, parse_grant};
use crate::reason::Reason;
use crate::receipt::missing_rule::exact_target;
use crate::receipt::model::{Allowed, Receipt};
use crate::receipt::types::Mode;
use crate::receipt::verdicts::decide;

/// The port suggested for a name that was only looked up. A rule needs one, and this is the
/// likeliest.
const LOOKUP_PORT: u16 = 443;

/// A rule that the job needed, and the command that needed it. For a lookup the rule has no ports.
pub(super) struct Need {
    pub rule: Rule,
    pub command: String,
    /// The address that the name had.
    pub address: Option<IpAddr>,
    pub was_denied: bool,
}

/// The rows of `receipt.allowed` and `receipt.looked_up` that count for one list.
#[derive(Clone, Copy)]
pub(super) enum Rows<'a> {
    All,
    /// Those that the shared rules allow.
    Shared,
    /// Those of this origin that its own rules allow, and the shared ones, which are given, do not.
    Of(&'a Origin, &'a Ruleset),
}

/// One entry for each target and port.
#[derive(Default)]
pub(super) struct Needs {
    connections: HashMap<(Target, Ports), Entry>,
    /// These count only if no run connected to the name.
    lookups: HashMap<Target, Entry>,
}

pub(super) struct Entry {
    pub rule: Rule,
    /// `None` for the shared list.
    pub origin: Option<Selector>,
    pub reasons: Vec<String>,
    /// Whether the name had a private address, which a wildcard would not allow.
    pub is_private: bool,
    /// Whether no run connected to the name, so that the rule's ports are a guess.
    pub is_lookup: bool,
    /// Whether an enforced run was refused it.
    pub was_denied: bool,
}

impl Entry {
    pub fn is_covered_by(&self, policy: &Policy) -> bool {
        let needed = Rule {
            private: self.is_private,
            ..self.rule.clone()
        };
        self.is_lookup && policy.opens_a_port_of(&self.rule.target)
            || !policy.closes(&self.rule) && policy.opens(&needed)
    }
}

/// The rules that the user added during the run, with the ports that the job then used.
pub(super) fn granted(receipt: &Receipt) -> impl Iterator<Item = Need> {
    receipt.grants.iter().flat_map(|grant| {
        let Ok(rule) = parse_grant(&grant.rule) else {
            return Vec::new();
        };
        let rows = receipt.allowed.iter().filter(|row| {
            rule.ports.is_none()
                && exact_target(row.host.as_deref(), None).as_ref() == Some(&rule.target)
        });
        let with_port = |row: &Allowed| Rule {
            ports: Some(Ports::one(row.protocol, row.port)),
            ..rule.clone()
        };
        let mut rules = Vec::from_iter(rows.map(with_port));
        if rules.is_empty() {
            rules.push(rule.clone());
        }
        let need = |rule| Need {
            rule,
            command: "you allowed it during the run".into(),
            address: None,
            was_denied: false,
        };
        rules.into_iter().map(need).collect()
    })
}

impl Needs {
    pub fn add(&mut self, need: Need, mode: Mode, ruleset: &Ruleset) {
        let Need {
            mut rule,
            command,
            address,
            was_denied,
        } = need;
        let is_lookup = rule.ports.is_none();
        let new = |rule: &Rule| Entry {
            rule: rule.clone(),
            origin: None,
            reasons: Vec::new(),
            is_private: false,
            is_lookup,
            was_denied: false,
        };
        let (entry, reason) = match (rule.ports.clone(), mode) {
            (Some(ports), _) => {
                let entry = self.connections.entry((rule.target.clone(), ports));
                (entry.or_insert_with(|| new(&rule)), command)
            }
            (None, Mode::Audit) => {
                let Some(port) = lookup_port(&rule.target, ruleset) else {
                    return;
                };
                rule.ports = Some(Ports::one(Protocol::Tcp, port));
                let entry = self.lookups.entry(rule.target.clone());
                (
                    entry.or_insert_with(|| new(&rule)),
                    format!("only looked up, by {command}"),
                )
            }
            (None, Mode::Enforce) => {
                let entry = self.lookups.entry(rule.target.clone());
                let entry = entry.or_insert_with(|| new(&rule));
                // This job may have wanted any port, whatever was guessed for an audit.
                entry.rule.ports = None;
                (
                    entry,
                    format!("port not known, as the lookup failed: {command}"),
                )
            }
        };
        entry.is_private |= address.is_some_and(|it| scope(it, &[]) == Scope::Private);
        entry.was_denied |= was_denied;
        entry.rule.check_name &= rule.check_name;
        if entry.reasons.len() <= Draft::MAX_REASONS && !entry.reasons.contains(&reason) {
            entry.reasons.push(reason);
        }
    }

    /// In the order of their text.
    pub fn into_entries(self) -> Vec<Entry> {
        let connected: HashSet<_> = self
            .connections
            .keys()
            .map(|(target, _)| target.clone())
            .collect();
        let lookups = self
            .lookups
            .into_values()
            .filter(|it| !connected.contains(&it.rule.target));
        let mut entries = Vec::from_iter(self.connections.into_values().chain(lookups));
        entries.sort_by_cached_key(|entry| entry.rule.to_string());
        entries
    }
}

/// The likeliest port that no deny rule closes.
fn lookup_port(target: &Target, ruleset: &Ruleset) -> Option<u16> {
    let decision = decide(ruleset, target, None);
    let is_denied = |port| {
        let verdict = decision.on(Protocol::Tcp, port);
        verdict.is_err_and(|refusal| refusal.is_by_deny_rule())
    };
    [LOOKUP_PORT]
        .into_iter()
        .chain(1..=u16::MAX)
        .find(|&port| !is_denied(port))
}

/// The traffic that the run's policy already allowed. A suggestion that replaces that policy must
/// list this too.
pub(super) fn already_allowed(receipt: &Receipt, ruleset: &Ruleset, rows: Rows) -> Vec<Need> {
    // An audit lets denied hosts through as well, and a suggestion must not undo a deny rule or
    // allow the upstream proxy.
    let denied = receipt.denials.iter().filter(|denial| {
        matches!(
            denial.attempt.reason,
            Reason::Denied | Reason::DeniedAddress | Reason::UpstreamProxy
        )
    });
    let denied: HashSet<_> = denied
        .map(|denial| {
            (
                exact_target(denial.attempt.host.as_deref(), denial.attempt.address),
                denial.attempt.port,
            )
        })
        .collect();
    let is_denied = |target: &Target, port| {
        [None, Some(port)]
            .iter()
            .any(|&port| denied.contains(&(Some(target.clone()), port)))
    };
    let mut needs = Vec::new();
    for row in receipt.allowed.iter().filter(|row| row.port != 0) {
        let Some(mut target) = exact_target(row.host.as_deref(), row.address) else {
            continue;
        };
        let on_port = |target: &Target| decide(ruleset, target, None).on(row.protocol, row.port);
        // Where `localhost` is denied, only an address rule can have opened another address of this host.
        if target.is_localhost() && on_port(&target).is_err_and(|refusal| refusal.is_by_deny_rule())
        {
            match exact_target(None, row.address).filter(|address| on_port(address).is_ok()) {
                Some(address) => target = address,
                None => continue,
            }
        }
        if receipt.may_be_a_container(row) && on_port(&target).is_err() {
            continue;
        }
        let is_shared = |shared| {
            decide(shared, &target, None)
                .on(row.protocol, row.port)
                .is_ok()
        };
        let counts = match rows {
            Rows::All => true,
            Rows::Shared => is_shared(ruleset),
            Rows::Of(origin, shared) => {
                row.origins.contains(origin) && !is_shared(shared) && on_port(&target).is_ok()
            }
        };
        if !counts || row.is_background() {
            continue;
        }
        let at_address = decide(ruleset, &target, row.address).on(row.protocol, row.port);
        if is_denied(&target, row.port)
            || at_address.is_err_and(|refusal| refusal.is_by_deny_rule())
        {
            continue;
        }
        let is_checked_name = matches!(target, Target::Name(_))
            && !target.is_localhost()
            && row.protocol == Protocol::Tcp;
        let rule = Rule {
            check_name: !is_checked_name || on_port(&target) != Ok(Access::Open),
            ..Rule::new(target, Some(Ports::one(row.protocol, row.port)))
        };
        let commands = match &row.commands[..] {
            [] => std::slice::from_ref(&receipt.run.command),
            commands => commands,
        };
        for command in commands {
            needs.push(Need {
                rule: rule.clone(),
                command: command.to_string(),
                address: row.address,
                was_denied: false,
            });
        }
    }
    // Only an audit has every lookup. A name that does not exist is likely a search-list expansion.
    if receipt.mode == Mode::Audit {
        for lookup in &receipt.looked_up {
            if !lookup.unresolved
                && let Some(target) = exact_target(Some(&lookup.host), None)
                && !is_denied(&target, LOOKUP_PORT)
                && match rows {
                    Rows::All => true,
                    Rows::Shared => ruleset.policy().opens_a_port_of(&target),
                    // The record does not say who looked it up.
                    Rows::Of(..) => false,
                }
            {
                needs.push(Need {
                    rule: Rule::new(target, None),
                    command: lookup.command.to_string(),
                    address: None,
                    was_denied: false,
                });
            }
        }
    }
    needs
}
