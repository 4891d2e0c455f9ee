//! `fence init`: a first policy, from what the user's tools are configured for.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Write;
use std::process::ExitCode;

use anyhow::{Context as _, ensure};
use fence_core::policy::{self, Draft, Host, PROJECT_FILE, Project, Request, Rule};
use fence_core::printable::shown;

use crate::os::streams::print;
use crate::policy_files::discover;

const HEADER: &str = "\
# What a command under `fence run` may reach in this project. Take out what it
# does not need, then run `fence trust`; until then the list is only a proposal.
#
# A job gets your saved credentials for the hosts that are listed. To let it use
# one repository without your token, take the git remote out, and add `repos`.
#
# A registry may send downloads to another host. To find those, run the job once
# with `fence run --audit`, then `fence suggest`.
version: 1
";

const FOOTER: &str = "
# More that this file can say:
# presets: [github]             # see `fence presets`
# deny: [telemetry.example.com] # always wins
# files: { write: [~/data] }    # besides the project and /tmp
";

/// Write a fence.yaml with the hosts that your npm, pip, cargo, go, apt and git remotes use
///
/// Nothing from the project is run, and an existing fence.yaml is left alone.
#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: Args) -> anyhow::Result<ExitCode> {
    let context = crate::policy_files::current_context()?;
    let project = Project::around(&context.cwd, &context).root;
    let path = project.join(PROJECT_FILE);
    ensure!(
        path.symlink_metadata().is_err(),
        "{} exists already; edit it, or remove it to start again",
        shown(&path)
    );

    // The user's or the machine's policy may have a route to one of the hosts.
    let in_force = policy::load(&Request::default(), &context)?.policy;
    let is_routed = |rule: &Rule| {
        let host = Host::parse(&rule.target.to_string());
        host.is_some_and(|host| rule.opens().overlaps(&in_force.reserved().at(&host)))
    };
    let mut draft = Draft::default();
    let mut silent = Vec::new();
    let mut routed = BTreeSet::new();
    for finding in discover(&project, &context) {
        if finding.hosts.is_empty() {
            silent.push(finding.tool);
        }
        for (rule, setting) in &finding.hosts {
            if is_routed(rule) {
                routed.insert(rule.target.to_string());
            } else {
                draft.allow(rule, &format!("{}: {setting}", finding.tool));
            }
        }
    }
    let mut missing = match &silent[..] {
        [] => String::new(),
        tools => format!("# Found no host for: {}.\n", tools.join(", ")),
    };
    for host in routed {
        missing += &format!("# Not listed, since a route leads there: {host}.\n");
    }
    let text = format!("{HEADER}{draft}{missing}{FOOTER}");
    File::create_new(&path)
        .and_then(|mut file| file.write_all(text.as_bytes()))
        .with_context(|| format!("cannot write {}", shown(&path)))?;
    print(&format!(
        "Wrote {}:\n\n{draft}{missing}\nReview it, then run `fence trust`.\n",
        shown(&path)
    ))?;
    Ok(ExitCode::SUCCESS)
}
