//! `fence allow`.

use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use fence_core::policy::{Term, parse_grant, warning};
use fence_core::printable::{printable, shown};
use nix::unistd::Uid;

use super::live_run::connect;
use super::prompt;
use crate::os::streams::{print, warn};
use crate::policy_files::{PolicyFile, current_context};

/// Let a running fence reach more hosts, at once
///
/// The rules last until the run ends, through any reload. A deny rule still wins, and a locked policy
/// refuses them.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  fence allow --save 20261225-1035 example.com:443")]
pub struct Args {
    /// The run's name, its id from `fence ps`, or the start of its id
    run: String,

    /// A name or an address, as for --allow or --allow-address
    #[arg(required = true, value_name = "RULE")]
    rules: Vec<String>,

    /// Do not ask for confirmation
    #[arg(short, long)]
    yes: bool,

    /// Also add the rules to your own policy, $XDG_CONFIG_HOME/fence/policy.yaml
    #[arg(long)]
    save: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let run = connect(&args.run, "a fenced job cannot allow itself more")?;
    let parse = |text: &String| {
        parse_grant(text).with_context(|| format!("cannot allow {}", printable(text)))
    };
    let rules = args.rules.iter().map(parse).collect::<Result<Vec<_>>>()?;
    let additions = [(None, rules.iter().cloned().map(Into::into).collect())].into();
    let context = current_context()?;

    // Whatever can be checked comes first, so that a mistake changes neither the run nor the file.
    for warning in run.check_grants(args.rules.clone())? {
        warn(&warning);
    }
    let mut file_to_save = None;
    if args.save {
        let file = PolicyFile::of_user(&context)?;
        ensure!(
            run.uid == Uid::current(),
            "that run is another user's, and --save would change your own policy: run this as that user"
        );
        file.check(&additions)?;
        file_to_save = Some(file);
    }
    print("Widens:\n")?;
    for rule in &rules {
        print(&format!("  allow {rule}\n"))?;
        if let Some(text) = warning(&Term::Allow(rule.clone()), &context) {
            warn(&text);
        }
    }
    if !args.yes && !prompt::may_widen_run()? {
        print("The policy is unchanged.\n")?;
        return Ok(ExitCode::FAILURE);
    }

    run.grant(args.rules)?;
    print(&format!("Allowed in {}.\n", run.id))?;
    if let Some(file) = file_to_save {
        file.add(&additions)?;
        print(&format!("Saved in {}.\n", shown(&file.path)))?;
    }
    Ok(ExitCode::SUCCESS)
}
