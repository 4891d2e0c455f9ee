//! `fence report`

use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context as _;

use crate::record;
use crate::report::{self, Format, Terminal};
use fence_core::receipt::Runs;

/// Show what a run reached, what it was refused, and which command tried
#[derive(clap::Args)]
pub struct Args {
    /// A receipt, an events file, a run's id, or - for standard input
    ///
    /// The default is the last run, or inside a fence the run so far. If a file holds several runs,
    /// text and markdown show all of them, and html and json only the last.
    record: Option<PathBuf>,

    /// The output format
    #[arg(long, value_enum, default_value_t = Format::Text)]
    format: Format,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let state_dir = crate::policy_files::current_context()?.state_dir();
    let runs = record::read(args.record.as_deref(), state_dir.as_deref())?;
    // An HTML page and a JSON document each hold one run.
    let earlier = match args.format {
        Format::Text | Format::Markdown => &runs.earlier[..],
        Format::Html | Format::Json => &[],
    };
    note_omissions(&runs, earlier.len() + 1);
    let render = |receipt| report::render(receipt, args.format, Terminal::of_stdout());
    let report = Vec::from_iter(earlier.iter().chain([&runs.last]).map(render)).join("\n");
    match io::stdout().write_all(report.as_bytes()) {
        // The reader has closed the pipe, as in `fence report | head`. That is not an error.
        Err(error) if error.kind() == ErrorKind::BrokenPipe => {}
        written => written.context("cannot write the report")?,
    }
    Ok(ExitCode::SUCCESS)
}

pub fn note_omissions(runs: &Runs, shown: usize) {
    for note in runs.omissions(shown) {
        let _ = writeln!(io::stderr(), "fence: {note}");
    }
}
