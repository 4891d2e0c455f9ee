//! `fence diff`

use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use super::held_run::HeldRun;
use super::pager::Pager;
use crate::held::{Held, Mode};
use crate::os::streams::warn;
use crate::report::Terminal;
use crate::report::diff::{self, Detail, Place};
use crate::sandbox::copy::is_settled;
use crate::session::settle_copy;

/// Show the changes that a run holds for review
///
/// Commits come first, then changed files, then protected paths and ignored files. When it is not going
/// to a terminal, the output is a patch that `git apply` takes. It works while the run goes on.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  fence diff\n  fence diff --stat\n  fence diff -- src .envrc")]
pub struct Args {
    /// A run's id or name; by default the last run of this project
    run: Option<String>,

    /// List the changed files, and count their lines
    #[arg(long)]
    stat: bool,

    /// Show only these paths
    #[arg(last = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let run = HeldRun::find(args.run.as_deref())?;
    let Some(held) = run.open()? else {
        run.say_that_nothing_is_held();
        return Ok(ExitCode::SUCCESS);
    };
    if held.is_live() {
        warn(&format!("run {} is still going on", run.id));
        if let Some(lacking) = not_yet_shown(&held)? {
            warn(lacking);
        }
    } else if !is_settled(&held)? {
        let _lock = held.lock()?;
        settle_copy(&held)?;
    }
    let review = run.review(&held, &args.paths)?;
    let place = Place {
        id: &run.id,
        project: review.project(),
        cwd: &run.context.cwd,
    };
    let detail = if args.stat {
        Detail::Stat
    } else {
        Detail::Patch
    };
    let terminal = Terminal::of_stdout();

    let mut writer = BufWriter::new(Pager::new(&run.context, terminal));
    let rendered = diff::render(&mut writer, &review, place, detail, terminal);
    let rendered = rendered.and_then(|has_any| Ok(writer.flush().map(|()| has_any)?));
    drop(writer);
    match rendered {
        Ok(true) => {}
        Ok(false) if args.paths.is_empty() => run.say_that_nothing_is_held(),
        Ok(false) => warn("the run has not changed these paths"),
        // The reader has seen enough.
        Err(error) if is_broken_pipe(&error) => {}
        Err(error) => return Err(error),
    }
    Ok(ExitCode::SUCCESS)
}

/// What the diff of a run that goes on lacks.
fn not_yet_shown(held: &Held) -> io::Result<Option<&'static str>> {
    Ok(match held.about.mode {
        Mode::Workspace => Some(
            "the protected paths that the job has made, and its changes in the home, are shown when it ends",
        ),
        Mode::Copy if !is_settled(held)? => {
            Some("what the job has moved out of a big ignored directory is shown when it ends")
        }
        Mode::Copy => None,
    })
}

fn is_broken_pipe(error: &anyhow::Error) -> bool {
    let error = error.downcast_ref::<io::Error>();
    error.is_some_and(|error| error.kind() == ErrorKind::BrokenPipe)
}
