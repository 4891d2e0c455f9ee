//! The action without a `run` input: its step fences the rest of the job, and its post step reports.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Output;

use anyhow::{Context, Result, bail};
use clap::ValueEnum;
use fence_core::receipt::{Exit, LimitId, limits};
use fence_sys::program;

use super::guard::Record;
use super::inputs::{Inputs, flag};
use super::lockdown::Lockdown;
use super::step_files::StepFile;
use crate::record::{self, Finished};
use crate::session::{Conclusion, FAILURE, Outcome};

const NEEDS: &str =
    "cannot fence the job, which takes a user who may sudo without a password, and no `container:`";

/// Returns once the job of the process `runner` is fenced.
pub fn start(inputs: &Inputs, runner: u32, directory: &Path) -> Result<()> {
    let (program, record) = (env::current_exe()?, Record::of(runner));
    let baseline = Inputs::baseline(directory)?;
    let is_root = nix::unistd::Uid::effective().is_root();
    let env = program::find("env")?;
    let mut guard = program::command_at(&env);
    if !is_root {
        guard = program::command("sudo").context(NEEDS)?;
        guard.args(["-n", "--"]).arg(&env);
    }
    guard.current_dir(".");
    guard
        .args(["-i", "PATH=/usr/sbin:/usr/bin:/sbin:/bin"])
        .arg(&program);
    guard.args(["action", "guard", &format!("--runner={runner}")]);
    let lockdown = inputs.lockdown.and_then(|it| it.to_possible_value());
    guard.args(lockdown.map(|it| flag("--lockdown", it.get_name())));
    guard.args(inputs.policy_flags(directory)?);
    let Output { status, stderr, .. } = guard.output().context(NEEDS)?;
    let messages = String::from_utf8_lossy(&stderr);
    if !status.success() {
        let cause = messages.replace("fence: ", "");
        match messages.contains("fence: ") {
            true => bail!("cannot fence the job: {}", cause.trim()),
            false if Lockdown::is_in_force() => {
                bail!("an earlier step has fenced this job already")
            }
            false => bail!("{NEEDS}: {}", cause.trim()),
        }
    }
    eprint!("{messages}");
    let mut state = StepFile::open("GITHUB_STATE")?;
    state.set("binary", program.display())?;
    baseline.map_or(Ok(()), |path| state.set("baseline", path.display()))?;
    let mut outputs = StepFile::open("GITHUB_OUTPUT")?;
    outputs.set("receipt", record.receipt().display())?;
    outputs.set("events", record.events().display())
}

/// Where [`start`] found the baseline, for the post step.
pub fn baseline() -> Option<PathBuf> {
    env::var_os("STATE_baseline").map(PathBuf::from)
}

/// How the job has gone so far. The fence stays, since a step that could end it could also escape it.
pub fn conclude(runner: u32) -> Result<Outcome> {
    let path = Record::of(runner).receipt();
    let Conclusion { receipt, denied } = Conclusion::fetch(runner).or_else(|error| {
        let mut receipt = record::read_receipt(&path)
            .ok()
            .with_context(|| format!("{} ({error:#})", limits::fence_removed().text))?;
        receipt
            .limits
            .retain(|limit| limit.id != LimitId::FenceRemoved);
        receipt.limits.push(limits::fence_removed());
        anyhow::Ok(Conclusion {
            receipt,
            denied: true,
        })
    })?;
    let removed = receipt
        .limits
        .iter()
        .filter(|limit| limit.id == LimitId::FenceRemoved);
    let problems = Vec::from_iter(removed.map(|limit| limit.text.clone()));
    Ok(Outcome {
        exit: Exit::Code(if problems.is_empty() { 0 } else { FAILURE }),
        finished: Finished {
            receipt,
            path: Some(path),
            problems,
            announced: Vec::new(),
        },
        denied,
        opener: Default::default(),
    })
}
