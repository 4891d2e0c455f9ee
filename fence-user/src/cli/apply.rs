//! `fence apply` and `fence discard`

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};

use super::held_run::HeldRun;
use crate::held::{Outcome, Rest};
use crate::os::streams::{print, warn};
use crate::report::diff::{Place, applied_lines, conflict_lines};

const CONFLICT: u8 = 1;

/// Make the changes that a run holds in your own files
///
/// Protected paths, git settings that execute and ignored files are applied only when named. If you have
/// changed a file too, it names the conflict, changes nothing, and exits with 1.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  fence apply\n  fence apply --branch overnight\n  fence apply -- .envrc"
)]
pub struct Args {
    /// A run's id or name; by default the last run of this project
    run: Option<String>,

    /// Put the work on a new branch, and touch no file
    #[arg(long, value_name = "NAME")]
    branch: Option<String>,

    /// Apply only these paths
    #[arg(last = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
}

/// Drop the changes that a run holds
#[derive(clap::Args)]
pub struct DiscardArgs {
    /// A run's id or name; by default the last run of this project
    run: Option<String>,
}

pub fn apply(args: Args) -> Result<ExitCode> {
    let run = HeldRun::find(args.run.as_deref())?;
    let Some((held, _lock)) = run.open_to_apply()? else {
        run.say_that_nothing_is_held();
        return Ok(ExitCode::SUCCESS);
    };
    let review = run.review(&held, &args.paths)?;
    let place = Place {
        id: &run.id,
        project: &held.about.project,
        cwd: &run.context.cwd,
    };
    let outcome = match &args.branch {
        Some(name) => review.apply_to_branch(name)?,
        None => review.apply()?,
    };
    let applied = match outcome {
        Outcome::Applied(applied) => applied,
        Outcome::Conflicts(conflicts) => {
            for line in conflict_lines(&conflicts, held.about.mode, place) {
                warn(&line);
            }
            return Ok(CONFLICT.into());
        }
    };
    let text = applied_lines(&applied, place).join("\n") + "\n";
    drop(review);
    print(&text)?;
    let failures = &applied.git.failures;
    ensure!(failures.is_empty(), failures.join("; "));
    if applied.rest == Rest::Nothing {
        held.remove().context("cannot remove the run's copy")?;
    }
    Ok(ExitCode::SUCCESS)
}

pub fn discard(args: DiscardArgs) -> Result<ExitCode> {
    let run = HeldRun::find(args.run.as_deref())?;
    let Some((held, _lock)) = run.open_to_change()? else {
        run.say_that_nothing_is_held();
        return Ok(ExitCode::SUCCESS);
    };
    for id in held.about.resumes.iter().chain([&run.id]) {
        run.runs.mark_discarded(id);
    }
    held.remove().context("cannot remove the run's copy")?;
    print(&format!("Discarded the changes of run {}.\n", run.id))?;
    Ok(ExitCode::SUCCESS)
}
