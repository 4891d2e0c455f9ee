//! `fence run`: creates the job's cgroup, attaches the eBPF programs, and starts the jail in it.

use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use anyhow::{Result, bail};
use fence_common::table::STUB_PORTS;
use fence_sys::ip_socket;
use fence_wire::RunId;
use fence_wire::channel::{Fd, Sender};
use fence_wire::helper::{Event, Job, KeptSets, Loaded, LoadedJob, Options, Remount};
use fence_wire::outcome::Outcome;
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

use crate::caller::Caller;
use crate::ebpf::{Hook, Programs, Resetter, Subject, Variant};
use crate::jail::{self, SocketSlot};
use crate::job_processes::{self, Init};
use crate::passed;
use crate::placement::{self, Placement};
use crate::pool::Pool;
use crate::registry::{self, Entry};
use crate::supervisor::{self, Next, Supervisor};
use crate::unix_guard;

/// A job's programs, and what it takes to keep them for the next job.
pub struct JobPrograms {
    programs: Programs<'static>,
    /// With the link of the program `witness` to the job's cgroup.
    pool: Option<(Pool, OwnedFd)>,
}

impl JobPrograms {
    /// Call it after the job, once the supervisor has closed its maps.
    pub fn keep(self) {
        if let Some((pool, witness)) = self.pool
            && let Some(objects) = self.programs.into_returned()
        {
            // After a failure, the next job loads its own.
            let _ = pool.keep(&objects, &witness);
        }
    }
}

/// Returns once the job has been killed, and its cgroup removed. Gives the programs back if the supervisor
/// has asked to finish, and has not just gone.
pub fn serve(
    supervisor: &Supervisor,
    caller: &Caller,
    job: Job,
    answer: Sender<LoadedJob>,
) -> Result<Option<JobPrograms>> {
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
        let (programs, loaded, kept) = attached?;
        let running = Running {
            supervisor,
            caller,
            entry: &entry,
            init,
            resetter: programs.programs.resetter()?,
        };
        let has_finished = running.serve(loaded, kept, answer)?;
        Ok(has_finished.then_some(programs))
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
    let removed = entry.remove();
    served.and_then(|programs| killed.and(removed).map(|()| programs))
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

/// Finds or loads the programs, and attaches them to the job's cgroup and to those that made `passed_sockets`.
fn attach_programs(
    caller: &Caller,
    id: &RunId,
    options: Options,
    passed_sockets: Vec<Fd>,
    entry: &mut Entry,
) -> Result<(JobPrograms, Loaded, Outcome<KeptSets>)> {
    let cgroup = File::open(entry.cgroup())?;
    let subject = Subject::Job {
        is_root: caller.identity.uid.is_root(),
        has_passed_sockets: !passed_sockets.is_empty(),
        privileged_ports: caller.is_root,
    };
    let variant = Variant::new(subject, options, registry::kernel_layout()?)?;
    let mut pool = Pool::open(caller.identity.uid, &variant).map_err(|error| format!("{error:#}"));
    let taken = pool.as_mut().ok().and_then(Pool::take);
    let kept = pool.as_ref().map_err(String::clone).map(|pool| KeptSets {
        count: pool.count(),
        is_reusing: taken.is_some(),
    });
    let objects = taken.map_or_else(|| variant.load(), Ok)?;
    let mut programs = Programs::new(variant, objects, id, cgroup.as_fd())?;
    for hook in &programs.hooks {
        hook.attach(cgroup.as_fd())?;
    }
    let witness = programs
        .witness
        .as_ref()
        .map(|hook| hook.link(cgroup.as_fd()));
    let pool = pool.ok().zip(witness.transpose()?);
    // This closes the helper's copies, or the sockets would stay open after the job closes them.
    passed::guard(passed_sockets, &programs, entry)?;
    let (unix_guard, links) = unix_guard::choose(&mut programs, options, |hooks| {
        attach_all_or_none(hooks, cgroup.as_fd())
    });
    links.keep(entry)?;
    let loaded = programs.describe(unix_guard)?;
    Ok((JobPrograms { programs, pool }, loaded, kept))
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
    resetter: Resetter,
}

impl Running<'_> {
    /// Answers the supervisor, and serves its requests until it asks to finish or dies. Returns whether it
    /// has asked.
    fn serve(
        mut self,
        loaded: Loaded,
        kept: Outcome<KeptSets>,
        answer: Sender<LoadedJob>,
    ) -> Result<bool> {
        // This process keeps `sender` open, so that a supervisor with no more to ask may close its own.
        let (sender, requests) = supervisor::request_channel(self.caller)?;
        answer.send(&LoadedJob {
            programs: loaded,
            kept,
            cgroup: self.entry.cgroup().into(),
            init: self.init.pid.as_raw_pid(),
            job_socket: Fd::copy_of(&self.init.job_socket)?,
            requests: sender.try_clone()?,
        })?;
        let coverage = self.entry.coverage();
        loop {
            match self
                .supervisor
                .next(&requests, &mut self.resetter, coverage)
            {
                Next::Request(request) => self.remount(request),
                Next::Finish => return Ok(true),
                Next::Gone => return Ok(false),
            }
        }
    }

    fn remount(&self, Remount { slot, path, socket }: Remount) {
        let user = &self.caller.identity;
        let slot = SocketSlot(slot);
        if let Err(error) = jail::remount(self.init.pid, user, &socket.0, slot, path.as_ref()) {
            let why = format!("{error:#}");
            self.supervisor.report(&Event::CannotRemount { path, why });
        }
    }
}
