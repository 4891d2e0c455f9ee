//! `fence init`: a first policy, from what the user's tools are configured for.

use std::fs::File;
use std::io::Write;
use std::process::ExitCode;

use anyhow::{Context as _, ensure};

use crate::os::streams::print;
use crate::policy_files::discover;
use fence_core::policy::{Draft, PROJECT_FILE, Project};
use fence_core::printable::shown;

const HEADER: &str = "\
# What a command under `fence run` may reach in this project. Take out what it
# does not need, then run `fence trust`; until then the list is only a proposal.
#
# A registry may send downloads to another host. To find those, run the job once
# with `fence run --audit`, then `fence suggest`.
version: 1
";

const FOOTER: &str = "
# More that this file can say:
# presets: [github]             # see `fence presets`
# deny: [telemetry.example.com] # always wins
# files: { mode: workspace }    # write only in the project and in /tmp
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

    let mut draft = Draft::default();
    let mut silent = Vec::new();
    for finding in discover(&project, &context) {
        if finding.hosts.is_empty() {
            silent.push(finding.tool);
        }
        for (rule, setting) in &finding.hosts {
            draft.allow(rule, &format!("{}: {setting}", finding.tool));
        }
    }
    let missing = match &silent[..] {
        [] => String::new(),
        tools => format!("# Found no host for: {}.\n", tools.join(", ")),
    };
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
