//! `fence action`, which only the GitHub action runs.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

use super::run::{self, Closing, FenceArgs};
use crate::action::step::{Baseline, InputFiles, Inputs, Script, job};
use crate::action::{Lockdown, guard};
use crate::os::streams::warn;
use crate::report::{self, read_receipt};
use crate::session::FAILURE;

#[derive(clap::Subcommand)]
pub enum Step {
    /// The action's step
    Main {
        /// The process that starts the job's steps
        #[arg(long, value_name = "PID")]
        runner: u32,
        /// A new directory for the step's files
        #[arg(long)]
        directory: PathBuf,
        /// A path that the post step runs from
        #[arg(long)]
        protect: Vec<PathBuf>,
    },
    /// The action's post step
    Post {
        #[arg(long, value_name = "PID")]
        runner: u32,
    },
    /// Fence the rest of the job (root only)
    Guard {
        #[arg(long, value_name = "PID")]
        runner: u32,
        #[arg(long)]
        lockdown: Option<Lockdown>,
        #[command(flatten)]
        fence: Box<FenceArgs>,
    },
}

#[derive(Parser)]
#[command(no_binary_name = true)]
struct Run {
    #[command(flatten)]
    args: run::Args,
}

/// Reports a failure as an annotation.
pub fn run(step: Step) -> ExitCode {
    // The step that starts the guard makes the annotation from its messages.
    let is_guard = matches!(step, Step::Guard { .. });
    take(step).unwrap_or_else(|error| {
        let text = format!("{error:#}").replace('\n', " ");
        if is_guard {
            warn(&text);
        } else {
            eprint!("{}", report::error_annotation(&text));
        }
        FAILURE.into()
    })
}

fn take(step: Step) -> Result<ExitCode> {
    match step {
        Step::Main {
            runner,
            directory,
            protect,
        } => {
            let inputs = Inputs::read()?;
            if let Some(script) = &inputs.script {
                return run_script(script, &inputs, &directory, protect);
            }
            job::start(&inputs, runner, &directory)?;
            Ok(ExitCode::SUCCESS)
        }
        Step::Post { runner } => {
            let closing = Closing {
                quiet: false,
                fail_on_deny: Inputs::read()?.fail_on_deny,
            };
            let outcome = job::conclude(runner)?;
            let status = closing.conclude(&outcome);
            match job::baseline() {
                Some(path) => Baseline::read(&path)?.judge(&outcome.finished.receipt, status),
                None => Ok(status),
            }
        }
        Step::Guard {
            runner,
            lockdown,
            fence,
        } => {
            let is_fenced = guard::start(runner, lockdown, fence.into_options())?;
            if is_fenced {
                Ok(ExitCode::SUCCESS)
            } else {
                Ok(FAILURE.into())
            }
        }
    }
}

fn run_script(
    script: &str,
    inputs: &Inputs,
    directory: &Path,
    protected: Vec<PathBuf>,
) -> Result<ExitCode> {
    let files = InputFiles::fetch(directory)?;
    // Read it now, since the script may be able to write to it.
    let baseline = files.baseline.as_deref().map(Baseline::read).transpose()?;
    let script = Script::prepare(script, inputs, &files, directory, protected)?;
    let status = match run::run(Run::try_parse_from(&script.arguments)?.args) {
        Err(error) if Lockdown::is_in_force() => Err(error.context(
            "an earlier step's lockdown has taken the sudo that 'run' needs: use a plain `run:` step, which is fenced already, or give that earlier step `lockdown: false`",
        )),
        result => result,
    }?;
    let receipt = script.receipt.clone();
    script.finish()?;
    match baseline {
        Some(baseline) => baseline.judge(&read_receipt(&receipt)?, status),
        None => Ok(status),
    }
}
