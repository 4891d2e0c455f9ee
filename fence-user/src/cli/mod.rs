//! The command line: one module for each command.
//!
//! This runs in the process that the user started. Under sudo it first becomes sudo's caller, unless
//! the command builds a fence, whose session gives up root itself.

mod action;
mod allow;
mod apply;
mod attach;
mod check;
mod demo;
mod diff;
mod doctor;
mod duration;
mod exec;
mod follow;
mod held_run;
mod init;
mod live_run;
mod pager;
mod policy_args;
mod presets;
mod prompt;
mod ps;
mod records;
mod reload;
mod report;
mod run;
mod runs;
mod start;
mod suggest;
mod trust;

use std::io::Write;
use std::process::ExitCode;

use anyhow::ensure;
use clap::{CommandFactory, Parser, Subcommand};

use crate::os::identity::TargetUser;
use crate::os::streams::warn;
use crate::policy_files::current_context;
use crate::sandbox::{finish_killed_runs, inside};
use crate::session::FAILURE;

/// Run a coding agent, a CI job or any command so that it reaches only the hosts you list
///
/// The command can write only in its project, gets none of your well-known credentials, and leaves a
/// receipt of what it was refused. With --files copy it works in a private copy, which you review.
#[derive(Parser)]
#[command(
    name = "fence",
    version,
    after_help = "Examples:\n  fence demo\n  fence run --preset claude-code -- claude\n  fence run --allow example.com --fail-on-deny -- make test"
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
#[command(defer = true)]
enum Command {
    Run(run::Args),
    Start(start::Args),
    Exec(exec::Args),
    Stop(exec::StopArgs),
    Diff(diff::Args),
    Apply(apply::Args),
    Discard(apply::DiscardArgs),
    Check(check::Args),
    Init(init::Args),
    Trust(trust::Args),
    Suggest(suggest::Args),
    Presets(presets::Args),
    Runs(runs::Args),
    Report(report::Args),
    Attach(attach::Args),
    Detach(attach::DetachArgs),
    Ps(ps::Args),
    Reload(reload::Args),
    Allow(allow::Args),
    /// Check that this host can run a fence, and say what it could not block
    Doctor,
    Demo(demo::Args),
    /// The steps of the GitHub action
    #[command(subcommand, hide = true)]
    Action(action::Step),
}

/// Runs the `fence` program.
pub fn main() -> ExitCode {
    // This comes first, so that under a sudoers rule for `fence helper` only the helper's code runs as root.
    let arguments = Vec::from_iter(std::env::args_os().skip(1));
    match &arguments[..] {
        [only] if only == "helper" => return fence_helper::main(),
        [only] if only.as_encoded_bytes() == fence_wire::helper::INIT_ARGUMENT.to_bytes() => {
            return inside::init().map_or_else(fail, |()| ExitCode::SUCCESS);
        }
        _ => {}
    }
    if let Some(status) = inside::run_if_git().or_else(inside::run_if_codex) {
        return status;
    }
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => {
            // Help lists the other commands' summaries, which the first parse has not built.
            let error = command_line().try_get_matches().err().unwrap_or(error);
            let _ = error.print();
            return ExitCode::from(if error.use_stderr() { FAILURE } else { 0 });
        }
    };
    dispatch(cli.command).unwrap_or_else(fail)
}

/// The whole definition of the command line. To start sooner, parsing builds only the command that is used.
pub fn command_line() -> clap::Command {
    let mut whole = Cli::command();
    whole.build();
    whole
}

/// The same without the command `help`, which needs no man pages of its own.
#[cfg(any(test, feature = "manuals"))]
pub fn command_line_without_help() -> clap::Command {
    let mut whole = Cli::command().disable_help_subcommand(true);
    whole.build();
    whole
}

fn fail(error: anyhow::Error) -> ExitCode {
    let _ = writeln!(std::io::stderr(), "fence: {error:#}");
    ExitCode::from(FAILURE)
}

fn dispatch(command: Command) -> anyhow::Result<ExitCode> {
    ensure!(
        !fence_sys::process::gained_privilege(),
        "fence must not be set-user-ID or have file capabilities: remove them, and it will use sudo"
    );
    // These commands need root to start, and drop it or check the invoking user themselves. Under sudo,
    // every other command switches to the invoking user first.
    let needs_root = matches!(
        command,
        Command::Run(_)
            | Command::Start(_)
            | Command::Attach(_)
            | Command::Detach(_)
            | Command::Doctor
            | Command::Demo(_)
            | Command::Action(_)
    );
    if !needs_root {
        let user = TargetUser::find(None)?;
        let is_about_runs = matches!(
            command,
            Command::Ps(_)
                | Command::Reload(_)
                | Command::Allow(_)
                | Command::Runs(_)
                | Command::Report(_)
                | Command::Suggest(_)
        );
        if user.is_some() && is_about_runs && !fence_helper::attachments().is_empty() {
            warn(
                "plain sudo shows only your own runs; for root's attached fences, use `sudo env -u SUDO_UID fence …`",
            );
        }
        if let Some(user) = user {
            user.assume()?;
        }
        // An exec belongs to a run that is alive, and is started often.
        if !matches!(command, Command::Exec(_))
            && let Ok(context) = current_context()
        {
            for line in finish_killed_runs(&context) {
                warn(&line);
            }
        }
    }
    match command {
        Command::Run(args) => run::run(args),
        Command::Start(args) => start::run(args),
        Command::Exec(args) => exec::exec(args),
        Command::Stop(args) => exec::stop(args),
        Command::Diff(args) => diff::run(args),
        Command::Apply(args) => apply::apply(args),
        Command::Discard(args) => apply::discard(args),
        Command::Attach(args) => attach::attach(args),
        Command::Detach(args) => attach::detach(args),
        Command::Ps(args) => ps::run(&args),
        Command::Reload(args) => reload::run(args),
        Command::Allow(args) => allow::run(args),
        Command::Doctor => doctor::run(),
        Command::Demo(args) => demo::run(&args),
        Command::Action(step) => Ok(action::run(step)),
        Command::Check(args) => check::run(args),
        Command::Init(args) => init::run(args),
        Command::Trust(args) => trust::run(args),
        Command::Suggest(args) => suggest::run(args),
        Command::Presets(args) => presets::run(args),
        Command::Runs(args) => runs::run(args),
        Command::Report(args) => report::run(args),
    }
}
