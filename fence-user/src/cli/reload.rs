//! `fence reload`.

use std::process::ExitCode;

use anyhow::{Context, Result};

use super::live_run::connect;
use super::prompt;
use crate::os::streams::{print, warn};
use crate::session::control::Preview;

/// Read a running fence's policy files again
///
/// New hosts work at once, and open connections to removed ones end. If the new policy allows more,
/// fence shows the change and asks first. If a file has an error, the policy stays as it was.
#[derive(clap::Args)]
pub struct Args {
    /// The run's name, its id from `fence ps`, or the start of its id
    run: String,

    /// Do not ask for confirmation
    #[arg(short, long)]
    yes: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let run = connect(&args.run, "a fenced job cannot ask for a reload")?;
    let Preview {
        widened,
        narrowed,
        warnings,
    } = run.reread().context("the policy is unchanged")?;
    for warning in &warnings {
        warn(warning.text());
    }
    if widened.is_empty() && narrowed.is_empty() {
        print("Nothing has changed.\n")?;
        return Ok(ExitCode::SUCCESS);
    }
    for (heading, changes) in [("Narrows", &narrowed), ("Widens", &widened)] {
        if !changes.is_empty() {
            print(&format!("{heading}:\n  {}\n", changes.join("\n  ")))?;
        }
    }
    if !widened.is_empty() && !args.yes && !prompt::may_widen_run()? {
        print("The policy is unchanged.\n")?;
        return Ok(ExitCode::FAILURE);
    }
    run.apply()?;
    print(&format!("Reloaded {}.\n", run.id))?;
    Ok(ExitCode::SUCCESS)
}
