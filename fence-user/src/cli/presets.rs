//! `fence presets`: the built-in lists of hosts.

use std::fmt::Write;
use std::process::ExitCode;

use fence_core::policy::presets;

use crate::os::streams::print;

/// List the built-in presets, with each host and what it is for
#[derive(clap::Args)]
pub struct Args {
    /// Print this one as a policy file, to copy and edit
    name: Option<String>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    match args.name {
        Some(name) => print(presets::find(&name)?.text)?,
        None => print(&listing()?)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn listing() -> anyhow::Result<String> {
    let mut out = String::new();
    for preset in presets::ALL {
        writeln!(out, "{} - {}", preset.name, preset.summary())?;
        let width = preset
            .entries()
            .map(|(rule, _)| rule.len())
            .max()
            .unwrap_or(0);
        for (rule, reason) in preset.entries() {
            writeln!(out, "  {rule:width$}  {reason}")?;
        }
        match preset.agent {
            Some(presets::Agent::Tested) => {
                writeln!(out, "  Tested with the real program, against a mock API.")?
            }
            Some(presets::Agent::NotRun) => writeln!(
                out,
                "  NOT RUN: written from the maker's documentation, and not tested with the real program."
            )?,
            None => {}
        }
        writeln!(out)?;
    }
    out.push_str(
        "Use one with --preset NAME. A multi-tenant host serves other people's accounts too, so data\n\
         can go to a stranger there. For package registries, `fence init` finds the ones you use.\n",
    );
    Ok(out)
}
