//! Runs the commands of a prepared jail and closes its record, as one ordered list of steps.

use std::path::Path;
use std::rc::Rc;

use anyhow::Result;
use fence_common::table::ProcessStamp;
use fence_core::receipt::{Credentials, Dns, Exit, Limit, limits};
use fence_core::warning::Warning;
use fence_sys::cgroup;
use fence_wire::jail::init::is_own_process;

use super::notifications::Notifications;
use super::prepare::{Prepared, PreparedJob};
use super::socket_gaps;
use super::workload::{CapturedWorkload, OneCommand};
use crate::os::runtime::run_tasks;
use crate::record::Start;
use crate::sandbox::outside::{Ending, Job, Parent};
use crate::sandbox::prepare::Keeper;
use crate::session::control::{Description, RunKind};
use crate::session::live::fence::{Covered, Fence};
use crate::session::live::last_lookups;
use crate::session::live::outer::OuterFences;
use crate::session::options::{FAILURE, RunEnd};
use crate::session::stages::{ControlSocket, Running, Session};
use crate::terminal::PtyRelay;

impl Prepared {
    pub fn run(self) -> Result<RunEnd> {
        // Declared first so that they are dropped last: each waits for the jail to exit.
        let _helper_exit = self.helper_exit;
        let keeper = self.keeper;
        let helper = self.helper;
        let Self {
            mut installed,
            mut job,
            limits,
            ..
        } = self;

        let session = &mut installed.session;
        session.outputs.mirror_to(job.jail.events.try_clone()?);
        session.warn(job.workload.warnings().to_vec());
        session.warn(self.warnings);
        session.warn(socket_gaps::warnings(&limits));
        let first_event = job.first_event(session, limits, self.credentials);
        let description = Description {
            kind: RunKind::Job,
            name: first_event.name.clone(),
        };
        // Before the record starts its threads, since this may fork.
        let pty = job.workload.relay_pty()?;
        let init = job.fenced.init as u32;
        let mut running = installed.start(first_event, Covered::Jail { init }, &helper)?;

        let command = job.workload.command();
        let trace = job.trace.clone();
        let ending = run_tasks(job.serve(&mut running, description, pty.as_ref()));

        // End every process before closing the record, so that no event is missed.
        let cleaned = helper.finish();
        if let Some(trace) = trace {
            trace.drain(&running.live.fence);
        }
        let fence = &running.live.fence;
        if let Err(error) = record_changed_files(&running, &keeper) {
            fence.warn(Warning::Problem(format!(
                "cannot check the protected paths: {error:#}"
            )));
        }
        if let Err(error) = cleaned {
            fence.warn(Warning::Problem(format!("cannot clean up: {error:#}")));
        }
        let exit = ending
            .as_ref()
            .map_or(Exit::Code(FAILURE), |ending| ending.exit);
        let outcome = running.finish(exit)?;
        ending?.explain(&command);
        Ok(outcome)
    }
}

impl PreparedJob {
    fn first_event(
        &self,
        session: &Session,
        mut limits: Vec<Limit>,
        credentials: Credentials,
    ) -> Start {
        let inherited = session.outputs.inherited();
        if inherited
            .iter()
            .any(|&number| number <= libc::STDERR_FILENO)
        {
            limits.push(limits::shared_record());
        }
        let mut event = Start {
            name: self.workload.name(),
            commit: crate::git::head_commit(&session.loaded.project),
            credentials,
            ..session.first_event(self.workload.command_line(), limits)
        };
        if self.rewriter.relays.proxy.is_chained() {
            event.dns = Dns::Upstream;
        }
        event
    }

    /// Starts every task, lets the job go, and returns when it has ended.
    async fn serve(
        self,
        running: &mut Running,
        description: Description,
        pty: Option<&PtyRelay>,
    ) -> Result<Ending> {
        running.serve(ControlSocket {
            listener: self.listener,
            gate: Rc::clone(&self.fenced.gate),
            description,
            ends_by: self.workload.ends_by(),
        })?;
        let live = &running.live;
        let outer_fences = OuterFences::follow(Rc::clone(&self.fenced.gate), &live.lookups);
        if let Some(runner) = self.ask_runner {
            live.asking.open(runner, running.id.clone());
        }
        if let Some(trace) = &self.trace {
            trace.follow(&live.fence)?;
        }
        let notifications = Notifications::relay(self.jail.notify, self.manager)?;
        let relays = self
            .rewriter
            .relays
            .serve(live, &mut running.stub, self.jail.gh_socket)?;

        let ending = match self.workload {
            CapturedWorkload::Command {
                asked,
                entrance,
                caller,
                monitor,
            } => {
                if let Some(entrance) = entrance {
                    entrance.identify_only(self.fenced.gate, running.id.clone())?;
                }
                let mut job = Job::start(
                    monitor.start,
                    monitor.control,
                    Parent::Init(self.fenced.init),
                    caller.signals,
                    pty,
                )?;
                // `fence doctor` has no command, and needs its standard output to print its findings.
                if !asked.words.is_empty() {
                    caller.inherited.release()?;
                }
                let ending = wait_or_end(&mut job, &asked, &live.fence).await?;
                if ending.left_others {
                    record_leftovers(&live.fence, &self.fenced.cgroup);
                }
                ending
            }
            CapturedWorkload::Shared(shared) => {
                let executor = shared
                    .serve(
                        running.id.clone(),
                        &live.fence,
                        self.fenced.gate,
                        self.rewriter,
                        self.trace,
                    )
                    .await?;
                record_leftovers(&live.fence, &self.fenced.cgroup);
                executor.terminate().await?;
                Ending::STOPPED
            }
        };

        // Take in what the job sent just before it exited.
        notifications.flush();
        live.asking.close();
        relays.flush().await;
        last_lookups::read(&live.lookups).await;
        outer_fences.finish().await;
        Ok(ending)
    }
}

/// Waits for the command, and ends it first if `fence stop` or `--timeout` says so.
async fn wait_or_end(job: &mut Job<'_>, asked: &OneCommand, fence: &Fence) -> Result<Ending> {
    tokio::select! {
        ending = job.wait() => return ending,
        () = asked.stop_requests.wait() => {
            fence.record(|recorder| recorder.limit(limits::stopped()));
        }
        () = tokio::time::sleep(asked.timeout.unwrap_or_default()), if asked.timeout.is_some() => {
            fence.record(|recorder| recorder.limit(limits::timed_out()));
        }
    }
    job.terminate();
    job.wait().await
}

/// Records the processes that have outlived the command, and are about to be ended.
fn record_leftovers(fence: &Fence, job: &Path) {
    let processes = cgroup::processes(job);
    for pid in processes.into_iter().filter(|&pid| !is_own_process(pid)) {
        let actor = fence.actor(ProcessStamp {
            pid: pid as u32,
            time: u64::MAX,
            ..ProcessStamp::default()
        });
        fence.record(|recorder| recorder.ended_process(actor.pid, actor.command.clone()));
    }
}

fn record_changed_files(running: &Running, keeper: &Keeper) -> Result<()> {
    let changed = keeper.finish()?;
    running.live.fence.record(|recorder| {
        recorder.held(changed.held);
        for path in changed.paths {
            recorder.protected_path_changed(path.as_ref());
        }
        for warning in changed.warnings {
            recorder.warn(warning);
        }
    });
    Ok(())
}
