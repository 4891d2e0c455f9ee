//! The command line: one module for each command.

mod check;
mod init;
mod policy_args;
mod presets;
mod report;
mod suggest;
mod trust;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// The exit status when fence itself fails.
const FAILURE: u8 = 125;

/// Run a command that can reach only the listed hosts, and get a receipt.
#[derive(Parser)]
#[command(name = "fence", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Check(check::Args),
    Init(init::Args),
    Trust(trust::Args),
    Suggest(suggest::Args),
    Presets(presets::Args),
    Report(report::Args),
}

/// Runs the `fence` program.
pub fn main() -> ExitCode {
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => {
            let _ = error.print();
            return ExitCode::from(if error.use_stderr() { FAILURE } else { 0 });
        }
    };
    dispatch(cli.command).unwrap_or_else(|error| {
        eprintln!("fence: {error:#}");
        ExitCode::from(FAILURE)
    })
}

fn dispatch(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Check(args) => check::run(args),
        Command::Init(args) => init::run(args),
        Command::Trust(args) => trust::run(args),
        Command::Suggest(args) => suggest::run(args),
        Command::Presets(args) => presets::run(args),
        Command::Report(args) => report::run(args),
    }
}
