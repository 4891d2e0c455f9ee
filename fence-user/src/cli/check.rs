//! `fence check`: the verdict on one target, or the whole policy in force.

use std::fmt::Write;
use std::process::ExitCode;

use anyhow::{Context as _, ensure};
use fence_core::decision::{Environment, Question, Ruleset, Verdict};
use fence_core::policy::{
    self, Layer, OriginTerm, Policy, PolicySummary, Request, Scope, Selector, Statement, Target,
    Term,
};
use fence_core::printable::{printable, shown};
use fence_core::receipt::{Mode, Origin, Receipt};

use super::policy_args::PolicyArgs;
use crate::net::dns::HostFiles;
use crate::os::interfaces::own_networks;
use crate::os::streams::{print, warn};
use crate::policy_files::current_context;
use crate::report::current_run;

/// Say whether a host is allowed and by which rule, or show the policy in force
///
/// The exit status is 0 if the host is allowed, 1 if it is denied and 125 on an error. Nothing is
/// looked up or connected to. Inside a run, and with no policy flag, it answers for that run.
#[derive(clap::Args)]
pub struct Args {
    /// A name or an address; with no port, ask whether any port is open
    #[arg(value_name = "RULE")]
    target: Option<String>,

    /// Answer for this unit under `fence attach`, with its entries of `origins`
    #[arg(long, value_name = "NAME", conflicts_with_all = ["container", "image"])]
    unit: Option<String>,

    /// Answer for the container with this name, likewise
    #[arg(long, value_name = "NAME")]
    container: Option<String>,

    /// Answer for a container of this image, likewise
    #[arg(long)]
    image: Option<String>,

    #[command(flatten)]
    policy: PolicyArgs,
}

impl Args {
    fn origin(&self) -> anyhow::Result<Option<Origin>> {
        let unit = self.unit.as_deref().map(Selector::unit).transpose()?;
        let origin = Origin {
            unit: unit.map(|unit| unit.pattern().into()),
            container: self.container.clone(),
            image: self.image.clone(),
            ..Origin::default()
        };
        Ok((origin != Origin::default()).then_some(origin))
    }
}

/// The policy that is asked about.
struct Subject {
    /// Where it comes from.
    heading: String,
    policy: Policy,
    /// Statements that are not in force, because their file is untrusted or the managed policy is locked.
    withheld: Vec<Statement>,
    summary: PolicySummary,
    /// Whether it has been narrowed to one unit or container.
    is_of_origin: bool,
}

impl Subject {
    fn find(request: &Request) -> anyhow::Result<Self> {
        match current_run()? {
            Some(run) if *request == Request::default() => return Self::of_run(&run),
            Some(_) => {
                warn("this answers for a new run with these flags, not for the run that it is in")
            }
            None => {}
        }
        let loaded = policy::load(request, &current_context()?)?;
        for warning in &loaded.warnings {
            warn(warning);
        }
        let mut heading = format!("project: {}\n", shown(&loaded.project));
        for source in &loaded.sources {
            if let Some(path) = &source.path {
                writeln!(heading, "{} policy: {}", source.layer, shown(path))?;
            }
        }
        Ok(Self {
            heading,
            summary: loaded.summary(),
            policy: loaded.policy,
            withheld: loaded.withheld,
            is_of_origin: false,
        })
    }

    fn narrow_to(&mut self, origin: &Origin) {
        let selection = self.policy.selection_of(origin);
        if selection.is_empty() {
            warn("no entry of `origins` matches it, so it has only the shared rules");
        } else if self.policy.audits(&selection) {
            warn("it has `audit: true`: what is denied here is recorded, and let through");
        }
        self.policy = self.policy.for_selection(&selection);
        self.is_of_origin = true;
    }

    fn of_run(run: &Receipt) -> anyhow::Result<Self> {
        if run.mode == Mode::Audit {
            warn("this run is an audit: what is denied here is recorded, and let through");
        }
        let mut heading = format!("the network rules of run {}\n", printable(&run.run.id));
        for source in &run.policy.sources {
            if let Some(path) = &source.path {
                writeln!(
                    heading,
                    "{} policy: {}",
                    printable(&source.layer),
                    printable(path)
                )?;
            }
        }
        Ok(Self {
            heading,
            summary: run.policy.clone(),
            policy: run.policy.to_policy()?,
            withheld: run.policy.proposed_rules(),
            is_of_origin: false,
        })
    }
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let asked = args.target.as_deref().map(policy::parse_rule).transpose()?;
    let origin = args.origin()?;
    let mut request = args.policy.into_request();
    if origin.is_some() {
        request.scope = Scope::Others;
    }
    let mut subject = Subject::find(&request)?;
    if let Some(origin) = &origin {
        subject.narrow_to(origin);
    }
    let Some(asked) = asked else {
        print(&in_force(&subject)?)?;
        return Ok(ExitCode::SUCCESS);
    };
    ensure!(
        asked.target != Target::Everything,
        "`*` is no host; run `fence check` with none to see the whole policy"
    );
    let environment = Environment {
        own: own_networks().context("cannot list this host's addresses")?,
        search: HostFiles::of_host().resolv_conf().search_list(),
        ..Environment::default()
    };
    let ruleset = Ruleset::new(subject.policy.clone(), environment);
    let question = Question::new(&asked, &ruleset);
    let verdict = question.verdict();
    print(&explain(&question, &verdict, &subject)?)?;
    match verdict {
        Verdict::Allowed { .. } => Ok(ExitCode::SUCCESS),
        Verdict::Denied { .. } | Verdict::NotListed => Ok(ExitCode::FAILURE),
    }
}

fn explain(question: &Question, verdict: &Verdict, subject: &Subject) -> anyhow::Result<String> {
    let asked = question.asked;
    let mut out = String::new();
    let route = subject.summary.route_to(&asked.target);
    match verdict {
        Verdict::Allowed { by, except } => {
            writeln!(out, "allowed: {asked}")?;
            list(&mut out, "by ", by)?;
            list(&mut out, "except for ", except)?;
            if let Some(route) = route.filter(|_| asked.ports.is_none()) {
                writeln!(
                    out,
                    "  except on the ports of a route: {}",
                    printable(&route.text)
                )?;
            }
        }
        Verdict::Denied { by } => {
            writeln!(out, "denied: {asked}")?;
            list(&mut out, "by ", by)?;
        }
        Verdict::NotListed => {
            let why = route.map_or(
                "no rule lists it",
                |_| "no rule opens it to direct connections",
            );
            writeln!(out, "denied: {asked}\n  {why}")?;
            let would_open = |statement: &&Statement| matches!(&statement.term, Term::Allow(rule) if question.is_opened_by(rule));
            let withheld: Vec<_> = subject.withheld.iter().filter(would_open).collect();
            let port = if asked.ports.is_none() && question.is_local() {
                ":PORT"
            } else {
                ""
            };
            let flag = match asked.target {
                Target::Network(_) => "--allow-address",
                _ => "--allow",
            };
            let for_others = Vec::from_iter(subject.policy.statements().iter().filter(|it| {
                matches!(&it.term, Term::ForOrigin(_, OriginTerm::Allow(rule)) if question.is_opened_by(rule))
            }));
            list(&mut out, "only ", &for_others)?;
            if let Some(route) = route {
                writeln!(out, "  a route leads there: {}", printable(&route.text))?;
            } else if subject.policy.locked() {
                list(&mut out, "the lock sets aside ", &withheld)?;
                writeln!(
                    out,
                    "  the policy is locked: only the owner of the managed file can add it"
                )?;
            } else if subject.is_of_origin {
                writeln!(
                    out,
                    "  to add it: list '{asked}{port}' in its entry of `origins`"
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

fn in_force(subject: &Subject) -> anyhow::Result<String> {
    let mut out = subject.heading.clone();
    let statements = subject.policy.statements();
    writeln!(out, "\nin force:")?;
    let effective = statements.iter().filter(|it| !it.term.is_skipped());
    list(&mut out, "", &Vec::from_iter(effective))?;
    if !statements
        .iter()
        .any(|statement| matches!(statement.term, Term::Allow(_)))
    {
        let what = if !subject.summary.routes.is_empty() {
            "direct connections"
        } else if subject.policy.listen().is_empty() {
            "network"
        } else {
            "outbound connections"
        };
        let whom = if subject.policy.selectors().is_empty() {
            ""
        } else {
            " for other origins"
        };
        writeln!(out, "  no {what}{whom}: no rule lists a host")?;
    }
    if !subject.withheld.is_empty() {
        let heading = if subject.policy.locked() {
            "ignored under the lock"
        } else {
            "proposed, until `fence trust`"
        };
        writeln!(out, "\n{heading}:")?;
        list(&mut out, "", &Vec::from_iter(&subject.withheld))?;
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
            Layer::CommandLine | Layer::Run => writeln!(out, "  {lead}{term:width$}  ({origin})")?,
            layer => writeln!(out, "  {lead}{term:width$}  ({layer}, {origin})")?,
        }
    }
    Ok(())
}
