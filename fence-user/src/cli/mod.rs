//! The command line: one module for each command.

mod policy_args;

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
enum Command {}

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
    match command {}
}
