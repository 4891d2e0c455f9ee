//! The action without a `run` input: its step fences the rest of the job, and its post step reports.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use anyhow::{Context, Result, bail};
use clap::ValueEnum;
use fence_core::receipt::{Exit, Finished, LimitId, limits};
use fence_sys::program;

use super::inputs::{InputFiles, Inputs, flag, policy_flags};
use super::step_file::StepFile;
use crate::action::job_files::JobFiles;
use crate::action::lockdown::Lockdown;
use crate::report::read_receipt;
use crate::session::{Conclusion, FAILURE, RunEnd};

const NEEDS_SUDO: &str =
    "cannot fence the job, which takes a user who may sudo without a password, and no `container:`";

const LOCKED_DOWN: &str = "later steps have no sudo, Docker or cron, and cannot write in root's PATH, such as /usr/local/bin; if they need to, give the action `lockdown: false`";

/// Returns once the job of the process `runner` is fenced.
pub fn start(inputs: &Inputs, runner: u32, directory: &Path) -> Result<()> {
    let fence = env::current_exe()?;
    let input_files = InputFiles::fetch(directory)?;
    let mut guard = as_root(&fence)?;
    guard.args(["action", "guard", &format!("--runner={runner}")]);
    if let Some(lockdown) = inputs.lockdown.and_then(|it| it.to_possible_value()) {
        guard.arg(flag("--lockdown", lockdown.get_name()));
    }
    guard.args(policy_flags(&input_files, directory)?);
    run_guard(guard)?;
    if inputs.lockdown == Some(Lockdown::Full) {
        eprintln!("fence: {LOCKED_DOWN}");
    }

    let mut state = StepFile::open("GITHUB_STATE")?;
    state.set("binary", fence.display())?;
    if let Some(baseline) = input_files.baseline {
        state.set("baseline", baseline.display())?;
    }
    let job_files = JobFiles::of(runner);
    let mut outputs = StepFile::open("GITHUB_OUTPUT")?;
    outputs.set("receipt", job_files.receipt().display())?;
    outputs.set("events", job_files.events().display())
}

/// A command that runs `fence` as root, with none of the step's environment.
fn as_root(fence: &Path) -> Result<Command> {
    let env = program::find("env")?;
    let mut command = if nix::unistd::Uid::effective().is_root() {
        program::command_at(&env)
    } else {
        let mut sudo = program::command("sudo").context(NEEDS_SUDO)?;
        sudo.args(["-n", "--"]).arg(&env);
        sudo
    };
    command.current_dir(".");
    command.args(["-i", "PATH=/usr/sbin:/usr/bin:/sbin:/bin"]);
    command.arg(fence);
    Ok(command)
}

/// Waits until the guard has gone into the background, and passes on its messages.
fn run_guard(mut guard: Command) -> Result<()> {
    let Output { status, stderr, .. } = guard.output().context(NEEDS_SUDO)?;
    let messages = String::from_utf8_lossy(&stderr);
    if status.success() {
        eprint!("{messages}");
        return Ok(());
    }
    // The guard fails with fence's own status. Any other is sudo's.
    if status.code() == Some(FAILURE.into()) {
        bail!("cannot fence the job: {}", without_prefixes(&messages));
    }
    if Lockdown::is_in_force() {
        bail!("an earlier step has fenced this job already");
    }
    bail!("{NEEDS_SUDO}: {}", messages.trim())
}

/// fence's messages without its name before each, since the annotation has that as its title.
fn without_prefixes(messages: &str) -> String {
    let lines = messages.trim().lines();
    Vec::from_iter(lines.map(|line| line.trim_start_matches("fence: "))).join("\n")
}

/// Where [`start`] found the baseline, for the post step.
pub fn baseline() -> Option<PathBuf> {
    env::var_os("STATE_baseline").map(PathBuf::from)
}

/// How the job has gone so far. The fence stays, since a step that could end it could also escape it.
pub fn conclude(runner: u32) -> Result<RunEnd> {
    let path = JobFiles::of(runner).receipt();
    let Conclusion { receipt, denied } = match Conclusion::fetch(runner) {
        Ok(conclusion) => conclusion,
        Err(error) => conclude_without_supervisor(&path)
            .with_context(|| format!("{} ({error:#})", limits::fence_removed().text))?,
    };
    let was_removed = receipt.limit(LimitId::FenceRemoved).is_some();
    let incidents = [LimitId::FenceRemoved, LimitId::LockdownMet].map(|id| receipt.limit(id));
    let problems = Vec::from_iter(incidents.iter().flatten().map(|limit| limit.text.clone()));
    Ok(RunEnd {
        exit: Exit::Code(if was_removed { FAILURE } else { 0 }),
        finished: Finished {
            receipt,
            has_loud_denial: denied,
            path: Some(path),
            waiting: Default::default(),
            problems,
            announced: Vec::new(),
        },
        opener: Default::default(),
    })
}

/// The last receipt that the supervisor saved, if there is one, marked as that of a removed fence.
fn conclude_without_supervisor(path: &Path) -> Option<Conclusion> {
    let mut receipt = read_receipt(path).ok()?;
    receipt
        .limits
        .retain(|limit| limit.id != LimitId::FenceRemoved);
    receipt.limits.push(limits::fence_removed());
    Some(Conclusion {
        receipt,
        denied: true,
    })
}
