//! The root process that stays for the rest of a CI job. It starts the supervisor, and puts the
//! machine back as it was when the runner's process exits. It reads nothing from the job.

use std::fs::{self, File, Permissions};
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use fence_core::receipt::limits;
use fence_wire::channel::readable;
use fence_wire::coverage::Coverage;
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::SignalFd;
use rustix::process::{self, Pid, WaitOptions};

use super::lockdown::{Lockdown, Restrictions};
use super::runner::Runner;
use crate::os::identity::ensure_real_root;
use crate::os::streams::warn;
use crate::session::target::Selection;
use crate::session::{self, CiJob, FAILURE, Options};

/// How long the helper gets to notice that its supervisor has gone.
const DETACH_TIMEOUT: Duration = Duration::from_secs(10);

/// The directory of a job's record. The job can read it, and only root can write it.
pub(super) struct Record(PathBuf);

impl Record {
    pub fn of(runner: u32) -> Self {
        Self(format!("/run/fence-job-{runner}").into())
    }

    pub fn receipt(&self) -> PathBuf {
        self.0.join("receipt.json")
    }

    pub fn events(&self) -> PathBuf {
        self.0.join("events.jsonl")
    }

    /// Returns the file for fence's own messages.
    fn create(&self) -> io::Result<File> {
        fs::create_dir_all(&self.0)?;
        fs::set_permissions(&self.0, Permissions::from_mode(0o755))?;
        for file in [self.receipt(), self.events()] {
            File::create(file)?.set_permissions(Permissions::from_mode(0o644))?;
        }
        File::create(self.0.join("log"))
    }
}

/// Starts the guard in the background, prints its first messages, and returns whether the job is fenced.
pub fn start(runner: u32, lockdown: Option<Lockdown>, mut options: Options) -> Result<bool> {
    ensure_real_root("`fence action guard`")?;
    let listener = CiJob::listen(runner).context("an earlier step has fenced this job already")?;
    let record = Record::of(runner);
    let log = record
        .create()
        .with_context(|| format!("cannot make {}", record.0.display()))?;
    let mut messages = File::open(record.0.join("log"))?;
    (options.record.receipt, options.record.events) =
        (Some(record.receipt()), Some(record.events()));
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
        let _ = fs::remove_dir_all(&record.0);
        exit_status(guarded)
    })?;
    let is_fenced = wait_until_ready(ready);
    io::copy(&mut messages, &mut io::stderr())?;
    Ok(is_fenced)
}

/// The runner waits for a step's output to close.
fn detach_from_step(log: File) -> Result<()> {
    process::setsid()?;
    fence_sys::fd::release_standard_streams()?;
    fence_sys::fd::place(&log.into(), libc::STDERR_FILENO)?;
    // Not the checkout, whose `fence.yaml` would be read.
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
    let _restrictions = Restrictions::apply(runner, lockdown)?;
    let steps = runner.separate_steps()?;
    let (ready, to_ready) = io::pipe()?;
    let no_lockdown = (lockdown != Some(Lockdown::Full)).then(limits::no_lockdown);
    let job = CiJob {
        runner: runner.pid,
        runner_exit: runner.exit.try_clone()?,
        user: runner.user.uid,
        spared: runner.processes.clone(),
        limits: [limits::ci_runner()]
            .into_iter()
            .chain(no_lockdown)
            .collect(),
        listener,
        ready: to_ready,
    };
    let selection = Selection::Resolved(steps.coverage.clone());
    // With `no_detach`, the job stays fenced if a step kills the supervisor.
    let supervisor = fence_sys::process::fork(move || {
        exit_status(session::attach(&selection, options, true, Some(job)).map(drop))
    })?;
    if wait_until_ready(ready) {
        to_step.write_all(b"\n")?;
        while readable([runner.exit.as_fd(), stop.as_fd()], None) == [false; 2] {}
    }
    if runner.has_exited() {
        // A process that outlived the job could otherwise just wait for the fence to go.
        steps.kill();
    }
    end(supervisor)?;
    detach(&steps.coverage)
}

fn wait_until_ready(mut pipe: PipeReader) -> bool {
    pipe.read_exact(&mut [0]).is_ok()
}

fn end(supervisor: Pid) -> Result<()> {
    process::kill_process(supervisor, process::Signal::TERM)?;
    process::kill_process(supervisor, process::Signal::CONT)?;
    Ok(process::waitpid(Some(supervisor), WaitOptions::empty()).map(drop)?)
}

fn detach(coverage: &Coverage) -> Result<()> {
    let deadline = Instant::now() + DETACH_TIMEOUT;
    let attachments = fence_helper::attachments().into_iter();
    for left in attachments.filter(|it| it.coverage == *coverage) {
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
    result
        .inspect_err(|error| warn(&format!("{error:#}")))
        .map_or(FAILURE.into(), |()| 0)
}
