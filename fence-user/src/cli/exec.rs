//! `fence exec` and `fence stop`.

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use fence_core::receipt::Exit;
use fence_wire::RunId;
use nix::unistd::Uid;

use super::attach::{self, DetachArgs};
use super::live_run::{connect, ensure_outside};
use super::run::{Closing, exit_as};
use crate::os::streams::warn;
use crate::session::RunEnd;
use crate::session::client::{self, Entered, enter};
use crate::session::control::RunKind;

const CANNOT_ENTER: &str = "a fenced job cannot enter a fence";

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

/// End a run, and wait until its record is finished
///
/// The command of `fence run` gets SIGTERM, and ten seconds later the job is killed. The processes of
/// a started fence have two seconds. An attached fence is lifted, as by `fence detach`. The exit status
/// is 0, or 123 for --fail-on-deny, or 125 when fence fails.
#[derive(clap::Args)]
pub struct StopArgs {
    /// The run's name, its id, or the start of its id
    run: String,

    /// Exit with 123 if the run had a denial that is not quiet
    #[arg(long)]
    fail_on_deny: bool,
}

pub fn exec(args: Args) -> Result<ExitCode> {
    ensure_outside(CANNOT_ENTER)?;
    let entered = match enter(&args.run)? {
        Some(entered) => entered,
        None => enter_by_prefix(&args.run)?,
    };
    client::exec(entered, &args.run, args.command).map(exit_as)
}

fn enter_by_prefix(typed: &str) -> Result<Entered> {
    let run = connect(typed, CANNOT_ENTER)?;
    if let Some(entered) = enter(&run.id)? {
        return Ok(entered);
    }
    ensure!(
        run.uid == Uid::current(),
        "run {} is another user's, and only who started a fence can enter it",
        run.id
    );
    bail!(
        "run {} takes no commands: only one from `fence start` does, and only from the user who started it",
        run.id
    )
}

pub fn stop(args: StopArgs) -> Result<ExitCode> {
    let attachments = fence_helper::attachments();
    if let Some(attached) = attachments.iter().find(|it| it.is_called(&args.run)) {
        return lift(&attached.id);
    }
    let run = connect(&args.run, "a fenced job cannot stop a fence")?;
    if run.describe()?.kind == RunKind::Attachment {
        return lift(&run.id);
    }
    let stopped = run.stop()?;
    let outcome = RunEnd {
        exit: Exit::Code(0),
        finished: stopped.finished,
        opener: Default::default(),
    };
    let closing = Closing {
        quiet: stopped.quiet,
        fail_on_deny: args.fail_on_deny || stopped.fail_on_deny,
    };
    Ok(closing.conclude(&outcome))
}

fn lift(id: &RunId) -> Result<ExitCode> {
    let status = attach::detach(DetachArgs {
        run: id.to_string(),
    })?;
    warn(&format!(
        "run {id} is detached, and what it covered is no longer fenced"
    ));
    Ok(status)
}
