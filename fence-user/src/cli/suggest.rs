//! `fence suggest`: from the record of a run to the rules that it needed.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fmt::Write;
use std::net::IpAddr;
use std::path::PathBuf;
use std::process::ExitCode;

use super::policy_args::print;
use crate::net::Protocol;
use crate::policy::{self, Context, Draft, Ports, Question, Rule, Target, comment};
use crate::receipt::{self, Denial, Mode, Reason, Receipt};

/// A rule needs some port to let its name resolve. This is the one that the job is likeliest to want.
const LOOKUP_PORT: u16 = 443;

/// Print the policy that an audited run needed, or what to add after an enforced one
///
/// Read it before you use it: it lists what the job tried, not what the job should have tried.
/// It holds only allow rules, so merge it into a policy that has others.
#[derive(clap::Args)]
pub struct Args {
    /// A receipt or an events file [default: the last run]
    record: Option<PathBuf>,
}

/// Something that the job did, and the rule that it takes. A lookup's rule has no ports.
struct Need {
    rule: Rule,
    command: String,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let state_dir = Context::current()?.state_dir();
    let runs = receipt::read(args.record.as_deref(), state_dir.as_deref())?;
    super::report::note_omissions(&runs, 1);
    print(&suggestion(&runs.last)?)?;
    Ok(ExitCode::SUCCESS)
}

fn suggestion(receipt: &Receipt) -> anyhow::Result<String> {
    let is_audit = receipt.mode == Mode::Audit;
    let mut needs = Vec::new();
    let mut left_out = BTreeSet::new();
    for denial in &receipt.denials {
        match rule_for(denial) {
            Some(rule) => needs.push(Need {
                rule,
                command: denial.command.to_string(),
            }),
            None if denial.quiet => {}
            None => drop(left_out.insert(describe(denial))),
        }
    }
    if is_audit {
        needs.extend(already_allowed(receipt));
    }
    let draft = draft(needs, is_audit);

    let command = comment(&receipt.run.command.to_string());
    let mut out = match (is_audit, draft.is_empty()) {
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
        || is_audit && receipt.allowed_omitted > 0
    {
        writeln!(out, "# The record is incomplete, so the run may need more.")?;
    }
    write!(out, "version: 1\n{draft}")?;
    if !left_out.is_empty() {
        writeln!(out, "\n# Left out, because an allow rule would not help:")?;
        left_out
            .iter()
            .try_for_each(|line| writeln!(out, "#   {line}"))?;
    }
    Ok(out)
}

/// The rule that would have let this through, if there is one.
fn rule_for(denial: &Denial) -> Option<Rule> {
    let ports = denial
        .port
        .filter(|&port| port != 0)
        .map(|port| Ports::range(denial.protocol.unwrap_or(Protocol::Tcp), port..=port));
    let target = match denial.reason {
        Reason::HostService => localhost()?,
        Reason::NotListed
        | Reason::PortNotListed
        | Reason::Revoked
        | Reason::PrivateAddress
        | Reason::NameMissing
        | Reason::UnknownProtocol => target(denial.host.as_deref(), denial.address)?,
        _ => return None,
    };
    let is_name = matches!(target, Target::Name(_)) && !target.is_localhost();
    let unchecked =
        is_name && matches!(denial.reason, Reason::NameMissing | Reason::UnknownProtocol);
    let is_lookup = is_name && denial.port.is_none();
    (ports.is_some() || is_lookup).then(|| Rule {
        check_name: !unchecked,
        ..Rule::new(target, ports)
    })
}

/// What the audited policy let through, which a policy that stands alone must list too.
fn already_allowed(receipt: &Receipt) -> Vec<Need> {
    // An audit lets denied hosts through as well, and a suggestion must not undo a deny rule
    // or open the company's proxy.
    let denied = receipt.denials.iter().filter(|denial| {
        matches!(
            denial.reason,
            Reason::Denied | Reason::DeniedAddress | Reason::UpstreamProxy
        )
    });
    let denied: HashSet<_> = denied
        .map(|denial| (target(denial.host.as_deref(), denial.address), denial.port))
        .collect();
    let is_denied = |target: &Target, port| {
        [None, Some(port)]
            .iter()
            .any(|&port| denied.contains(&(Some(target.clone()), port)))
    };
    let listed = receipt
        .policy
        .allow
        .iter()
        .filter_map(|text| policy::parse_rule(text).ok());
    let unchecked: Vec<_> = listed.filter(|rule| !rule.check_name).collect();
    let mut needs = Vec::new();
    for row in receipt.allowed.iter().filter(|row| row.port != 0) {
        let Some(target) = target(row.host.as_deref(), row.address) else {
            continue;
        };
        if is_denied(&target, row.port) {
            continue;
        }
        let mut rule = Rule::new(
            target,
            Some(Ports::range(row.protocol, row.port..=row.port)),
        );
        let question = Question {
            asked: &rule,
            own_addresses: &[],
        };
        rule.check_name = !unchecked.iter().any(|listed| question.is_opened_by(listed));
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
        let target = target(Some(&lookup.host), None)?;
        (!is_denied(&target, LOOKUP_PORT)).then(|| Need {
            rule: Rule::new(target, None),
            command: lookup.command.to_string(),
        })
    }));
    needs
}

/// One entry for each target and port. A lookup adds none where a connection has told the port.
fn draft(needs: Vec<Need>, is_audit: bool) -> Draft {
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
                rule.ports = Some(Ports::range(Protocol::Tcp, LOOKUP_PORT..=LOOKUP_PORT));
                draft.allow(&rule, &format!("only looked up, by {command}"));
            }
            None => draft.allow(
                &rule,
                &format!("port not known, as the lookup failed: {command}"),
            ),
        }
    }
    draft
}

/// What to list for a host or an address. The host is the job's own text, so only an exact name or
/// a single address is taken from it: a lookup of `*.example.com` must not become a wildcard.
fn target(host: Option<&str>, address: Option<IpAddr>) -> Option<Target> {
    let literal = host.and_then(|host| host.trim_matches(['[', ']']).parse::<IpAddr>().ok());
    let target = match (host, literal) {
        (Some(host), None) => {
            host.parse::<policy::HostName>().ok()?;
            policy::parse_rule(host).ok()?.target
        }
        _ => match literal.or(address)?.to_canonical() {
            address if address.is_loopback() || address.is_unspecified() => return localhost(),
            address => Target::Network(address.into()),
        },
    };
    if target.is_localhost() {
        localhost()
    } else {
        Some(target)
    }
}

fn localhost() -> Option<Target> {
    "localhost".parse().ok().map(Target::Name)
}

fn describe(denial: &Denial) -> String {
    let what = denial
        .host
        .clone()
        .or(denial.address.map(|address| address.to_string()))
        .or(denial.detail.clone());
    let port = denial
        .port
        .map(|port| format!(" port {port}"))
        .unwrap_or_default();
    format!(
        "{}{port}: {} ({})",
        comment(&what.unwrap_or_else(|| denial.kind.to_string())),
        comment(&denial.why),
        comment(&denial.command.to_string())
    )
}
