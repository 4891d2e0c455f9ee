//! `fence suggest`: from the record of a run to the rules that it needed.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fmt::Write;
use std::net::IpAddr;

use super::missing_rule::exact_target;
use super::model::{Denial, Receipt};
use super::suggest_paths::PathSuggestion;
use super::types::Mode;
use crate::decision::{Access, Decision, Environment, Route, Ruleset};
use crate::net::Protocol;
use crate::policy::{Draft, Ports, Rule, Target, comment};
use crate::reason::Reason;

/// The port suggested for a name that was only looked up. A rule needs one, and this is the
/// likeliest.
const LOOKUP_PORT: u16 = 443;

/// A rule that the job needed, and the command that needed it. For a lookup the rule has no ports.
struct Need {
    rule: Rule,
    command: String,
}

/// The policy that an audited run needed, or what to add after an enforced one, as YAML.
pub fn suggestion(receipt: &Receipt, paths: &PathSuggestion) -> anyhow::Result<String> {
    let ruleset = Ruleset::new(receipt.policy.to_policy()?, Environment::default());
    let is_audit = receipt.mode == Mode::Audit;
    // An allow rule would undo the route.
    let is_routed = |rule: &Rule| receipt.policy.route_to(&rule.target).is_some();
    let mut needs = Vec::new();
    let mut left_out = BTreeSet::new();
    for denial in &receipt.denials {
        match denial.missing_rule().filter(|rule| !is_routed(rule)) {
            Some(rule) => needs.push(Need {
                rule,
                command: denial.command.to_string(),
            }),
            None if denial.quiet && denial.reason != Reason::Inbound => {}
            None => drop(left_out.insert(describe(denial))),
        }
    }
    if is_audit {
        let allowed = already_allowed(receipt, &ruleset).into_iter();
        needs.extend(allowed.filter(|need| !is_routed(&need.rule)));
    }
    let draft = draft(needs, is_audit, &ruleset);

    let command = comment(&receipt.run.command.to_string());
    let mut out = match (is_audit, draft.is_empty() && !paths.has_rules()) {
        (true, _) => format!("# The hosts that this audited run used: {command}\n"),
        (false, false) => {
            format!("# What to add to the policy, so that this run is not refused: {command}\n")
        }
        (false, true) => format!("# There is nothing to add for this run: {command}\n"),
    };
    if receipt.run.ended.is_none() {
        writeln!(out, "# The run had not ended, so it may need more.")?;
    }
    if receipt.events_lost > 0
        || receipt.denials_omitted > 0
        || receipt.refused_paths_omitted > 0
        || is_audit && receipt.allowed_omitted > 0
    {
        writeln!(out, "# The record is incomplete, so the run may need more.")?;
    }
    for route in receipt.policy.routes.iter().filter(|_| is_audit) {
        writeln!(out, "# Keep this route too: {}", comment(&route.text))?;
    }
    write!(out, "version: 1\n{draft}{paths}")?;
    if !left_out.is_empty() {
        writeln!(out, "\n# Left out, because an allow rule would not help:")?;
        left_out
            .iter()
            .try_for_each(|line| writeln!(out, "#   {line}"))?;
    }
    Ok(out)
}

/// The traffic that the audited policy already allowed. The suggestion replaces that policy, so it
/// must list this too.
fn already_allowed(receipt: &Receipt, ruleset: &Ruleset) -> Vec<Need> {
    // An audit lets denied hosts through as well, and a suggestion must not undo a deny rule or
    // allow the upstream proxy.
    let denied = receipt.denials.iter().filter(|denial| {
        matches!(
            denial.reason,
            Reason::Denied | Reason::DeniedAddress | Reason::UpstreamProxy
        )
    });
    let denied: HashSet<_> = denied
        .map(|denial| {
            (
                exact_target(denial.host.as_deref(), denial.address),
                denial.port,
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
        // An attachment reaches its containers with no rule, and their addresses change.
        let is_nameless = row.host.is_none() && receipt.run.attached_to.is_some();
        if is_nameless && on_port(&target).is_err() {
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
        let commands = row
            .commands
            .iter()
            .chain(row.commands.is_empty().then_some(&receipt.run.command));
        needs.extend(commands.map(|command| Need {
            rule: rule.clone(),
            command: command.to_string(),
        }));
    }
    needs.extend(receipt.looked_up.iter().filter_map(|lookup| {
        let target = exact_target(Some(&lookup.host), None)?;
        (!is_denied(&target, LOOKUP_PORT)).then(|| Need {
            rule: Rule::new(target, None),
            command: lookup.command.to_string(),
        })
    }));
    needs
}

/// Builds one entry for each target and port. A lookup adds none if the name was also connected to.
fn draft(needs: Vec<Need>, is_audit: bool, ruleset: &Ruleset) -> Draft {
    let mut checks: HashMap<_, bool> = HashMap::new();
    let mut connected = HashSet::new();
    for Need { rule, .. } in needs.iter().filter(|need| need.rule.ports.is_some()) {
        *checks
            .entry((rule.target.clone(), rule.ports.clone()))
            .or_insert(true) &= rule.check_name;
        connected.insert(rule.target.clone());
    }
    let mut draft = Draft::default();
    for Need { mut rule, command } in needs {
        match checks.get(&(rule.target.clone(), rule.ports.clone())) {
            Some(&check_name) => draft.allow(&Rule { check_name, ..rule }, &command),
            None if connected.contains(&rule.target) => {}
            None if is_audit => {
                let decision = decide(ruleset, &rule.target, None);
                let is_denied = |port| {
                    (decision.on(Protocol::Tcp, port))
                        .is_err_and(|refusal| refusal.is_by_deny_rule())
                };
                let mut ports = [LOOKUP_PORT].into_iter().chain(1..=u16::MAX);
                if let Some(port) = ports.find(|&port| !is_denied(port)) {
                    rule.ports = Some(Ports::one(Protocol::Tcp, port));
                    draft.allow(&rule, &format!("only looked up, by {command}"));
                }
            }
            None => draft.allow(
                &rule,
                &format!("port not known, as the lookup failed: {command}"),
            ),
        }
    }
    draft
}

/// The run's own decision on a target that [`exact_target`] gave, at `address` if that is known.
fn decide(ruleset: &Ruleset, target: &Target, address: Option<IpAddr>) -> Decision {
    let route = match target {
        Target::Network(net) => Route::to_address(net.addr()),
        Target::Name(name) | Target::Below(name) => ruleset.route_to_name(name),
        Target::Pattern(_) | Target::Everything => Route::default(),
    };
    ruleset.decide(&Route {
        address: address.or(route.address),
        ..route
    })
}

fn describe(denial: &Denial) -> String {
    let clients = (denial.reason == Reason::Inbound).then(|| "clients on".to_owned());
    let what = clients
        .or(denial.host.clone())
        .or(denial.address.map(|address| address.to_string()))
        .or(denial.detail.clone());
    let port = denial
        .port
        .map(|port| format!(" port {port}"))
        .unwrap_or_default();
    let fix = denial.fix.as_ref().filter(|_| {
        matches!(denial.reason, Reason::UnsafeAddress | Reason::Inbound)
            || denial.path.is_some()
            || denial.missing_rule().is_some()
    });
    let fix = fix.map_or(String::new(), |fix| format!("; instead: {}", comment(fix)));
    format!(
        "{}{port}{}: {} ({}){fix}",
        comment(&what.unwrap_or_else(|| denial.kind.to_string())),
        (denial.path.as_ref()).map_or(String::new(), |path| format!(" {}", comment(path))),
        comment(&denial.why),
        comment(&denial.command.to_string())
    )
}
