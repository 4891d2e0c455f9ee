//! `fence check`: the verdict on one target, or the whole policy in force.

use std::fmt::Write;
use std::process::ExitCode;

use anyhow::{Context as _, ensure};

use super::policy_args::{PolicyArgs, print};
use crate::policy::{
    self, Context, Layer, Loaded, Question, Statement, Target, Term, Verdict, shown,
};

/// Give the verdict on a host and the rule behind it, or show the policy in force
///
/// The exit status is 0 if the host is allowed, 1 if it is denied and 125 on an error. Nothing is
/// looked up or connected to.
#[derive(clap::Args)]
pub struct Args {
    /// A name or an address; with no port, ask whether any port is open
    #[arg(value_name = "RULE")]
    target: Option<String>,

    #[command(flatten)]
    policy: PolicyArgs,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let asked = args.target.as_deref().map(policy::parse_rule).transpose()?;
    let loaded = policy::load(&args.policy.into_request(false), &Context::current()?)?;
    for warning in &loaded.warnings {
        eprintln!("fence: {warning}");
    }
    let Some(asked) = asked else {
        print(&in_force(&loaded)?)?;
        return Ok(ExitCode::SUCCESS);
    };
    ensure!(
        asked.target != Target::Everything,
        "`*` is no host; run `fence check` with none to see the whole policy"
    );
    let own_addresses = match asked.target {
        Target::Network(_) => {
            crate::dns::own_networks().context("cannot list this host's addresses")?
        }
        _ => Vec::new(),
    };
    let question = Question {
        asked: &asked,
        own_addresses: &own_addresses,
    };
    let verdict = question.verdict(&loaded.policy);
    print(&explain(&question, &verdict, &loaded)?)?;
    Ok(ExitCode::from(u8::from(!matches!(
        verdict,
        Verdict::Allowed { .. }
    ))))
}

fn explain(question: &Question, verdict: &Verdict, loaded: &Loaded) -> anyhow::Result<String> {
    let asked = question.asked;
    let mut out = String::new();
    match verdict {
        Verdict::Allowed { by, except } => {
            writeln!(out, "allowed: {asked}")?;
            list(&mut out, "by ", by)?;
            list(&mut out, "except for ", except)?;
        }
        Verdict::Denied { by } => {
            writeln!(out, "denied: {asked}")?;
            list(&mut out, "by ", by)?;
        }
        Verdict::NotListed => {
            writeln!(out, "denied: {asked}\n  no rule lists it")?;
            let would_open = |statement: &&Statement| matches!(&statement.term, Term::Allow(rule) if question.is_opened_by(rule));
            let withheld: Vec<_> = loaded.withheld.iter().filter(would_open).collect();
            let port = if asked.ports.is_none() && question.is_local() {
                ":PORT"
            } else {
                ""
            };
            let flag = match asked.target {
                Target::Network(_) => "--allow-address",
                _ => "--allow",
            };
            if loaded.policy.locked() {
                list(&mut out, "the lock sets aside ", &withheld)?;
                writeln!(
                    out,
                    "  the policy is locked: only the owner of the managed file can add it"
                )?;
            } else if withheld.is_empty() {
                writeln!(out, "  to add it: {flag} '{asked}{port}'")?;
            } else {
                list(&mut out, "proposed, until `fence trust`: ", &withheld)?;
            }
        }
    }
    Ok(out)
}

fn in_force(loaded: &Loaded) -> anyhow::Result<String> {
    let mut out = format!("project: {}\n", shown(&loaded.project));
    for source in &loaded.sources {
        if let Some(path) = &source.path {
            writeln!(out, "{} policy: {}", source.layer, shown(path))?;
        }
    }
    let statements = loaded.policy.statements();
    writeln!(out, "\nin force:")?;
    list(&mut out, "", &Vec::from_iter(statements))?;
    if !statements
        .iter()
        .any(|statement| matches!(statement.term, Term::Allow(_)))
    {
        writeln!(out, "  no network: no rule lists a host")?;
    }
    if !loaded.withheld.is_empty() {
        let heading = if loaded.policy.locked() {
            "ignored under the lock"
        } else {
            "proposed, until `fence trust`"
        };
        writeln!(out, "\n{heading}:")?;
        list(&mut out, "", &Vec::from_iter(&loaded.withheld))?;
    }
    Ok(out)
}

fn list(out: &mut String, lead: &str, statements: &[&Statement]) -> std::fmt::Result {
    const MAX_ALIGNED: usize = 48;
    let terms: Vec<_> = statements
        .iter()
        .map(|statement| statement.term.to_string())
        .collect();
    let width = terms
        .iter()
        .map(String::len)
        .max()
        .unwrap_or(0)
        .min(MAX_ALIGNED);
    for (term, Statement { origin, .. }) in terms.iter().zip(statements) {
        match origin.layer {
            Layer::CommandLine => writeln!(out, "  {lead}{term:width$}  ({origin})")?,
            layer => writeln!(out, "  {lead}{term:width$}  ({layer}, {origin})")?,
        }
    }
    Ok(())
}
