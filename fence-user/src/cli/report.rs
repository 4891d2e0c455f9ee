//! `fence report`

use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context as _;

use crate::policy::Context;
use crate::receipt;
use crate::report::{self, Format, Terminal};

/// Show what a run reached, what it was refused, and which command tried
#[derive(clap::Args)]
pub struct Args {
    /// A receipt, an events file, a run's id, or - for standard input
    ///
    /// The default is the last run, or inside a fence the run so far.
    record: Option<PathBuf>,

    /// The form of the report
    #[arg(long, value_enum, default_value_t = Format::Text)]
    format: Format,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let state_dir = Context::current()?.state_dir();
    let receipt = receipt::read(args.record.as_deref(), state_dir.as_deref())?;
    let report = report::render(&receipt, args.format, Terminal::of_stdout());
    match io::stdout().write_all(report.as_bytes()) {
        // `fence report | head` got what it wanted.
        Err(error) if error.kind() == ErrorKind::BrokenPipe => {}
        written => written.context("cannot write the report")?,
    }
    Ok(ExitCode::SUCCESS)
}
