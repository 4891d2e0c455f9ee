//! `fence runs`

use std::process::ExitCode;

use anyhow::{Context, Result};
use fence_core::receipt::to_json;

use crate::held::{self, Held};
use crate::os::streams::{print, warn};
use crate::policy_files::current_context;
use crate::report::{Retention, RunSummary, Setting, StoredRuns, runs_table};

/// List past runs, newest first
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  fence runs\n  fence runs --keep denied=5000,denied=730d")]
pub struct Args {
    /// The output format
    #[arg(long, value_enum, default_value_t = Format::Text)]
    format: Format,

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

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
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
    let summary = |id| {
        let receipt = stored
            .read(&id)
            .inspect_err(|error| warn(&format!("{error:#}")));
        let held = Held::open(&state_dir, &id).inspect_err(|error| warn(&format!("{error:#}")));
        let held_bytes = held.ok().flatten().and_then(|held| held.size());
        Some(RunSummary::of(
            &receipt.ok()?,
            stored.is_live(&id),
            held_bytes,
        ))
    };
    let runs = Vec::from_iter(stored.ids()?.filter_map(summary));
    print(&match args.format {
        Format::Text => runs_table(&runs),
        Format::Json => to_json(&runs),
    })?;
    match (retention, args.format) {
        (Err(error), _) => warn(&format!("{error:#}")),
        (Ok(retention), Format::Text) => print(&format!("\n{retention} Change it with --keep.\n"))?,
        (Ok(_), Format::Json) => {}
    }
    Ok(ExitCode::SUCCESS)
}
