//! The guard, a process that stays for the rest of a CI job. All code in this directory runs as root.
//!
//! It starts the supervisor, and puts the machine back as it was when the runner's process exits. Of the
//! job's doing, it reads only the names of the units that it stops.

mod changes;
mod leftovers;
mod restrictions;
mod root_paths;
mod runner;

use std::fs::{self, File, Permissions};
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use fence_core::receipt::{Limit, limits};
use fence_sys::fd::Stream;
use fence_wire::channel::readable;
use fence_wire::coverage::Coverage;
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::SignalFd;
use rustix::process::{self, Pid, WaitOptions};

use self::changes::Changes;
use self::leftovers::Leftovers;
use self::runner::Runner;
use super::job_files::JobFiles;
use super::lockdown::Lockdown;
use crate::os::identity::ensure_real_root;
use crate::os::streams::warn;
use crate::session::attach::target::Selection;
use crate::session::{self, Afterwards, AttachOptions, CiJob, FAILURE, Options};

/// How long the helper gets to notice that its supervisor has gone.
const DETACH_TIMEOUT: Duration = Duration::from_secs(10);

/// Starts the guard in the background, prints its first messages, and returns whether the job is fenced.
pub fn start(runner: u32, lockdown: Option<Lockdown>, mut options: Options) -> Result<bool> {
    ensure_real_root("`fence action guard`")?;
    let listener = CiJob::listen(runner).context("an earlier step has fenced this job already")?;
    let files = JobFiles::of(runner);
    let log =
        create(&files).with_context(|| format!("cannot make {}", files.directory.display()))?;
    let mut messages = File::open(files.log())?;
    options.record.receipt = Some(files.receipt());
    options.record.events = Some(files.events());
    let (ready, to_ready) = io::pipe()?;
    fence_sys::process::fork(move || {
        let guarded = detach_from_step(log).and_then(|()| {
            guard(
                &Runner::find(runner)?,
                lockdown,
                options,
                listener,
                &to_ready,
            )
        });
        let _ = fs::remove_dir_all(&files.directory);
        exit_status(guarded)
    })?;
    let is_fenced = wait_until_ready(ready);
    io::copy(&mut messages, &mut io::stderr())?;
    Ok(is_fenced)
}

/// Creates the job's files, and returns the log.
fn create(files: &JobFiles) -> io::Result<File> {
    fs::create_dir_all(&files.directory)?;
    fs::set_permissions(&files.directory, Permissions::from_mode(0o755))?;
    for file in [files.receipt(), files.events()] {
        File::create(file)?.set_permissions(Permissions::from_mode(0o644))?;
    }
    File::create(files.log())
}

/// Leaves the step's session and closes its output. Until then the runner takes the step for running.
fn detach_from_step(log: File) -> Result<()> {
    process::setsid()?;
    fence_sys::fd::release_standard_streams()?;
    fence_sys::fd::redirect(Stream::Error, log.as_fd())?;
    // Leave the checkout, or the supervisor would read its `fence.yaml`.
    Ok(std::env::set_current_dir("/")?)
}

fn guard(
    runner: &Runner,
    lockdown: Option<Lockdown>,
    options: Options,
    listener: std::os::unix::net::UnixListener,
    mut to_step: &PipeWriter,
) -> Result<()> {
    let stop = SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP]);
    stop.thread_block()?;
    let stop = SignalFd::new(&stop)?;
    // Both are undone when dropped, which is after the fence has gone.
    let (mut changes, was_killed) = Changes::begin()?;
    if was_killed {
        detach(is_of_a_job)?;
    }
    let leftovers = Leftovers::from_now(runner, lockdown)?;
    restrictions::apply(runner, lockdown, &mut changes)?;
    let steps = runner.separate_steps()?;
    let (ready, to_ready) = io::pipe()?;
    let job = CiJob {
        runner: runner.pid,
        runner_exit: runner.exit.try_clone()?,
        user: runner.user.uid,
        spared: runner.processes.clone(),
        limits: limits_of(runner, lockdown),
        steps: steps.cgroup.clone(),
        taken: lockdown.map(Lockdown::programs).unwrap_or_default(),
        listener,
        ready: to_ready,
    };
    let asked = AttachOptions {
        selection: Selection::Resolved(steps.coverage.clone()),
        // The job stays fenced if a step kills the supervisor.
        afterwards: Afterwards::StayFenced,
        name: None,
        metrics: None,
        ci_job: Some(job),
    };
    let supervisor =
        fence_sys::process::fork(move || exit_status(session::attach(asked, options).map(drop)))?;
    if wait_until_ready(ready) {
        // If the job was cancelled, the step is gone, and the steps that always run are still to come.
        let _ = to_step.write_all(b"\n");
        while readable([runner.exit.as_fd(), stop.as_fd()], None) == [false; 2] {}
    }
    if runner.has_exited() {
        // A process that outlived the job could otherwise just wait for the fence to go.
        steps.kill();
        leftovers.end();
    }
    end(supervisor)?;
    detach(|coverage| *coverage == steps.coverage)
}

fn limits_of(runner: &Runner, lockdown: Option<Lockdown>) -> Vec<Limit> {
    let mut limits = vec![limits::ci_runner()];
    let open = root_paths::left_open(&runner.user);
    if lockdown != Some(Lockdown::Full) {
        limits.push(limits::no_lockdown());
    } else if !open.is_empty() {
        limits.push(limits::writable_root_paths(&open.join(" and ")));
    }
    limits
}

/// Only a guard covers a cgroup besides the whole host.
fn is_of_a_job(coverage: &Coverage) -> bool {
    coverage.is_host && coverage.targets().len() > 1
}

fn wait_until_ready(mut pipe: PipeReader) -> bool {
    pipe.read_exact(&mut [0]).is_ok()
}

/// Ends the supervisor, even if a step has stopped it.
fn end(supervisor: Pid) -> Result<()> {
    process::kill_process(supervisor, process::Signal::TERM)?;
    process::kill_process(supervisor, process::Signal::CONT)?;
    Ok(process::waitpid(Some(supervisor), WaitOptions::empty()).map(drop)?)
}

/// Removes the fence, which the supervisor leaves in place.
fn detach(is_wanted: impl Fn(&Coverage) -> bool) -> Result<()> {
    let deadline = Instant::now() + DETACH_TIMEOUT;
    let attachments = fence_helper::attachments().into_iter();
    for left in attachments.filter(|it| is_wanted(&it.coverage)) {
        while !fence_helper::detach(&left.id)? {
            ensure!(
                Instant::now() < deadline,
                "run {} is still attached",
                left.id
            );
            std::thread::sleep(Duration::from_millis(20));
        }
    }
    Ok(())
}

fn exit_status(result: Result<()>) -> i32 {
    match result {
        Ok(()) => 0,
        Err(error) => {
            warn(&format!("{error:#}"));
            FAILURE.into()
        }
    }
}
