//! `fence exec` and `fence stop`.

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::{Context, Result};
use fence_core::receipt::Exit;
use nix::unistd::Uid;

use super::live::{connect, ensure_outside};
use super::run::{exit_as, print_summary};
use crate::session::Outcome;
use crate::session::client::{self, enter};

/// Run a command in a fence that `fence start` has built
///
/// It has this directory, environment, terminal and open files. The exit status is as for `fence run`.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  fence exec work -- npm test")]
pub struct Args {
    /// The run's name, its id, or the start of its id
    run: String,

    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND", value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

/// End every process of a started fence, and finish its record
///
/// Processes get SIGTERM, and two seconds later SIGKILL. The exit status is 0, or 123 for
/// --fail-on-deny, or 125 when fence fails.
#[derive(clap::Args)]
pub struct StopArgs {
    /// The run's name, its id, or the start of its id
    run: String,

    /// Exit with 123 if anything was refused
    #[arg(long)]
    fail_on_deny: bool,
}

pub fn exec(args: Args) -> Result<ExitCode> {
    const REFUSAL: &str = "a fenced job cannot enter a fence";
    ensure_outside(REFUSAL)?;
    let by_prefix = || {
        let run = connect(&args.run, REFUSAL)?;
        enter(&run.id)?.with_context(|| match run.uid == Uid::current() {
            true => format!(
                "run {} takes no commands: only one from `fence start` does, and only from the user who started it",
                run.id
            ),
            false => format!(
                "run {} is another user's, and only who started a fence can enter it",
                run.id
            ),
        })
    };
    let run = enter(&args.run)?.map_or_else(by_prefix, Ok)?;
    client::exec(run.channel, &args.run, args.command).map(exit_as)
}

pub fn stop(args: StopArgs) -> Result<ExitCode> {
    let stopped = connect(&args.run, "a fenced job cannot stop a fence")?.stop()?;
    let outcome = Outcome {
        exit: Exit::Code(0),
        finished: stopped.finished,
        denied: stopped.denied,
        opener: Default::default(),
    };
    Ok(print_summary(
        &outcome,
        stopped.quiet,
        args.fail_on_deny || stopped.fail_on_deny,
    ))
}
