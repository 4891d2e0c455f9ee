//! `fence runs`

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use fence_core::policy::Project;
use fence_core::receipt::{Receipt, Time, to_json};

use super::duration;
use crate::held::{self, Held};
use crate::os::resolved_path::ResolvedPath;
use crate::os::streams::{print, warn};
use crate::policy_files::current_context;
use crate::report::{ListFormat, Retention, RunSummary, Setting, StoredRuns, runs_table};

/// List past runs, newest first
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  fence runs --project . --since 12h\n  fence runs --keep denied=5000,denied=730d"
)]
pub struct Args {
    /// The output format
    #[arg(long, value_enum, default_value_t = ListFormat::Text)]
    format: ListFormat,

    /// List only the runs of the project that this directory is in
    #[arg(long, value_name = "PATH", conflicts_with = "keep")]
    project: Option<PathBuf>,

    /// List only the runs that were going at some time in this period, such as 8h or 7d
    #[arg(long, value_name = "DURATION", value_parser = duration::parse_ago, conflicts_with = "keep")]
    since: Option<Time>,

    /// Change how many runs are kept, or for how many days, and list nothing
    ///
    /// TIER is `all` for the newest runs, `reached` for older ones that reached a host, or `denied` for
    /// older ones with a denial. AMOUNT is a number of runs, or of days as in 90d. The next run prunes.
    #[arg(
        long,
        value_name = "TIER=AMOUNT",
        value_delimiter = ',',
        conflicts_with = "format"
    )]
    keep: Vec<Setting>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let context = current_context()?;
    let state_dir = context
        .state_dir()
        .context("there is no home directory to find runs in; set HOME or XDG_STATE_HOME")?;
    let retention = Retention::load(&state_dir);
    if !args.keep.is_empty() {
        let mut retention = retention?;
        for setting in args.keep {
            retention.set(setting);
        }
        retention.save(&state_dir)?;
        print(&format!("{retention}\n"))?;
        return Ok(ExitCode::SUCCESS);
    }

    held::tidy(&context);
    let stored = StoredRuns::of(&state_dir);
    // A project that has been deleted is found by its path.
    let project = args
        .project
        .as_deref()
        .map(|typed| Project::around(&ResolvedPath::of(typed).end, &context).root);
    let is_wanted = |receipt: &Receipt, is_live: bool| {
        let recorded = receipt.run.project.as_deref().map(Path::new);
        (project.is_none() || recorded == project.as_deref())
            && (is_live
                || args
                    .since
                    .is_none_or(|since| receipt.last_activity() >= since))
    };
    let summary = |id| {
        let receipt = stored
            .read(&id)
            .inspect_err(|error| warn(&format!("{error:#}")));
        let is_live = stored.is_live(&id);
        let receipt = receipt.ok().filter(|it| is_wanted(it, is_live))?;
        let held = Held::open(&state_dir, &id).inspect_err(|error| warn(&format!("{error:#}")));
        let held_bytes = held.ok().flatten().and_then(|held| held.size());
        Some(RunSummary::of(&receipt, is_live, held_bytes))
    };
    let runs = Vec::from_iter(stored.ids()?.filter_map(summary));
    print(&match args.format {
        ListFormat::Text if runs.is_empty() && (project.is_some() || args.since.is_some()) => {
            "No run matches. `fence runs` lists them all.\n".into()
        }
        ListFormat::Text => runs_table(&runs),
        ListFormat::Json => to_json(&runs),
    })?;
    match (retention, args.format) {
        (Err(error), _) => warn(&format!("{error:#}")),
        (Ok(retention), ListFormat::Text) => {
            print(&format!("\n{retention} Change it with --keep.\n"))?
        }
        (Ok(_), ListFormat::Json) => {}
    }
    Ok(ExitCode::SUCCESS)
}
