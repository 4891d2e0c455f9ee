//! `fence run`: creates the job's cgroup, attaches the eBPF programs, and starts the jail in it.

use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

use anyhow::{Result, bail};
use fence_common::table::STUB_PORTS;
use fence_sys::ip_socket;
use fence_wire::channel::{Fd, Sender};
use fence_wire::helper::{Event, Job, JobRequest, Loaded, LoadedJob, Options};
use fence_wire::{RunId, outcome};
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

use crate::caller::Caller;
use crate::ebpf::{Hook, Programs, Subject};
use crate::jail::{self, SocketSlot};
use crate::job_processes::{self, Init};
use crate::passed;
use crate::placement::{self, Placement};
use crate::registry::{self, Entry};
use crate::supervisor::{self, Next, Supervisor};
use crate::unix_guard;

/// Returns once the job has been killed, and its cgroup removed.
pub fn serve(
    supervisor: &Supervisor,
    caller: &Caller,
    job: Job,
    answer: Sender<LoadedJob>,
) -> Result<()> {
    for socket in job.resolver_sockets.into_iter().take(2 * STUB_PORTS) {
        ip_socket::enlarge_receive_buffer(socket);
    }
    let placement = Placement::of(caller.pid.map(Pid::as_raw_pid))?;
    ensure_stays_covered(&placement, &job.id)?;
    let mut entry = Entry::for_job(&job.id, &placement)?;
    // Fork first, while this process still has one thread. The jail is built while the programs
    // load. That is safe because the supervisor starts the command only once it has the answer.
    let pending = job_processes::start(caller, entry.cgroup(), job.jail_socket, job.warden);
    let warden = pending.as_ref().ok().map(|pending| pending.warden);
    let mut pid = None;
    let served = pending.and_then(|pending| {
        let attached = caller.leave_session().and_then(|()| {
            attach_programs(caller, &job.id, job.options, job.passed_sockets, &mut entry)
        });
        // Also after a failure, or init could start after the cgroup has been killed.
        let init = pending.wait()?;
        pid = Some(init.pid);
        let (programs, loaded) = attached?;
        let running = Running {
            supervisor,
            caller,
            entry: &entry,
            init,
            programs,
        };
        running.serve(loaded, answer)
    });
    // Always kill the job, even after an error or if the supervisor has died.
    let killed = placement::kill(entry.cgroup());
    if pid.is_some() && killed.is_ok() {
        waitpid(pid, WaitOptions::empty())?;
    }
    if let Some(warden) = warden {
        // A stopped one would hold up the keeper. One that was killed needs no signal.
        let _ = kill_process(warden, Signal::CONT);
    }
    served.and(killed).and(entry.remove())
}

/// A job's cgroup cannot be below one that a user may write to. If an attachment covers only that
/// one, the job would be outside it, with a list of the caller's choosing.
fn ensure_stays_covered(placement: &Placement, id: &RunId) -> Result<()> {
    let job = placement.job_cgroup(id);
    let left = placement.cgroups_left()?;
    if left.is_empty() {
        return Ok(());
    }
    for attached in registry::attachments() {
        let covers = |cgroup: &Path| attached.coverage.covers(cgroup);
        if !attached.audit && !covers(&job) && left.iter().any(|cgroup| covers(cgroup)) {
            bail!(
                "run {} is attached to this process, and would not cover a job, which has to be in \
                 {}: run the command as it is, or attach to that cgroup",
                attached.id,
                placement.parent.display()
            );
        }
    }
    Ok(())
}

/// Loads the programs, and attaches them to the job's cgroup and to those that made `passed_sockets`.
fn attach_programs(
    caller: &Caller,
    id: &RunId,
    options: Options,
    passed_sockets: Vec<Fd>,
    entry: &mut Entry,
) -> Result<(Programs, Loaded)> {
    let cgroup = File::open(entry.cgroup())?;
    let subject = Subject::Job {
        is_root: caller.identity.uid.is_root(),
        has_passed_sockets: !passed_sockets.is_empty(),
        privileged_ports: caller.is_root,
    };
    let layout = registry::kernel_layout()?;
    let mut programs = Programs::load(id, cgroup.as_fd(), subject, layout, options)?;
    for hook in &programs.hooks {
        hook.attach(cgroup.as_fd())?;
    }
    if options.verbose {
        // So that its cost is reported with the others'.
        programs.attach_name_check(cgroup.as_fd())?;
    }
    // This closes the helper's copies, or the sockets would stay open after the job closes them.
    passed::guard(passed_sockets, &mut programs, entry)?;
    let (unix_guard, links) = unix_guard::choose(&mut programs, options, |hooks| {
        attach_all_or_none(hooks, cgroup.as_fd())
    });
    links.keep(entry)?;
    let loaded = programs.describe(unix_guard, options)?;
    Ok((programs, loaded))
}

fn attach_all_or_none(hooks: &[Hook], cgroup: BorrowedFd) -> Result<()> {
    let attached = hooks.iter().try_for_each(|hook| hook.attach(cgroup));
    if attached.is_err() {
        for hook in hooks {
            // Ignore an error: a hook that stays attached can only refuse more than the policy does.
            let _ = hook.identify()?.detach(cgroup);
        }
    }
    attached
}

/// A job whose programs are attached.
struct Running<'a> {
    supervisor: &'a Supervisor,
    caller: &'a Caller,
    entry: &'a Entry,
    init: Init,
    programs: Programs,
}

impl Running<'_> {
    /// Answers the supervisor, and serves its requests until it asks to finish or dies.
    fn serve(mut self, loaded: Loaded, answer: Sender<LoadedJob>) -> Result<()> {
        // This process keeps `sender` open, so that a supervisor with no more to ask may close its own.
        let (sender, requests) = supervisor::request_channel(self.caller)?;
        answer.send(&LoadedJob {
            programs: loaded,
            cgroup: self.entry.cgroup().into(),
            init: self.init.pid.as_raw_pid(),
            job_socket: Fd::copy_of(&self.init.job_socket)?,
            requests: sender.try_clone()?,
        })?;
        let mut resetter = self.programs.take_resetter()?;
        let coverage = self.entry.coverage();
        while let Next::Request(request) = self.supervisor.next(&requests, &mut resetter, coverage)
        {
            self.handle(request);
        }
        Ok(())
    }

    fn handle(&mut self, request: JobRequest) {
        match request {
            JobRequest::CheckNames { answer } => {
                let attached = self.attach_name_check();
                // The supervisor need not be waiting for it any more.
                let _ = answer.send(&outcome::of(attached));
            }
            JobRequest::Remount { slot, path, socket } => {
                let user = &self.caller.identity;
                let slot = SocketSlot(slot);
                if let Err(error) =
                    jail::remount(self.init.pid, user, &socket.0, slot, path.as_ref())
                {
                    let why = format!("{error:#}");
                    self.supervisor.report(&Event::CannotRemount { path, why });
                }
            }
        }
    }

    fn attach_name_check(&mut self) -> Result<()> {
        let cgroup = File::open(self.entry.cgroup())?;
        self.programs.attach_name_check(cgroup.as_fd())
    }
}
