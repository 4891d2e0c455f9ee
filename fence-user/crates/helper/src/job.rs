//! `fence run`: creates the job's cgroup, attaches the eBPF programs, and starts the jail in it.

use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::{UnixDatagram, UnixStream};
use std::path::Path;

use anyhow::{Context, Result, bail};
use fence_common::table::STUB_PORTS;
use fence_sys::ip_socket;
use fence_wire::RunId;
use fence_wire::channel::{self, Channel};
use fence_wire::helper::{Loaded, Options, Reply, Request};
use fence_wire::mount_plan::Outcome;
use rustix::process::{Pid, WaitOptions, waitpid};

use crate::caller::Caller;
use crate::ebpf::{Hook, Programs, Subject};
use crate::jail::{self, SocketSlot};
use crate::passed;
use crate::placement::{self, Placement};
use crate::registry::{self, Entry};
use crate::supervisor::Supervisor;
use crate::unix_guard;

/// The descriptors sent with [`Request::Jail`].
pub struct Descriptors {
    /// The jail's first process talks to the supervisor on this.
    to_init: OwnedFd,
    /// The IP sockets passed to the job by socket activation.
    passed: Vec<OwnedFd>,
}

impl Descriptors {
    pub fn split(descriptors: Vec<OwnedFd>, passed_sockets: usize) -> Result<Self> {
        let mut descriptors = descriptors.into_iter();
        let to_init = descriptors
            .next()
            .context("no descriptor came for the jail")?;
        let passed = descriptors.by_ref().take(passed_sockets).collect();
        descriptors
            .take(2 * STUB_PORTS)
            .for_each(ip_socket::enlarge_receive_buffer);
        Ok(Self { to_init, passed })
    }
}

pub fn serve(
    supervisor: &Supervisor,
    caller: &Caller,
    id: &RunId,
    options: Options,
    descriptors: Descriptors,
) -> Result<()> {
    let placement = Placement::of(caller.pid.map(Pid::as_raw_pid))?;
    ensure_stays_covered(&placement, id)?;
    let mut entry = Entry::for_job(id, &placement)?;
    // Fork first, while this process still has one thread. The jail is built while the programs
    // load. That is safe because the supervisor starts the command only after `Reply::Loaded`.
    let init = start_init(caller, entry.cgroup(), descriptors.to_init);
    let pid = init.as_ref().ok().map(|init| init.pid);
    let served = init.and_then(|init| {
        caller.leave_session()?;
        attach_and_serve(
            supervisor,
            caller,
            id,
            &mut entry,
            options,
            descriptors.passed,
            init,
        )
    });
    // Always kill the job, even after an error or if the supervisor has died.
    let killed = placement::kill(entry.cgroup());
    if pid.is_some() && killed.is_ok() {
        waitpid(pid, WaitOptions::empty())?;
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

/// The jail's first process.
struct Init {
    pid: Pid,
    /// Brings one socket that was made in the job's cgroup.
    socket_channel: Channel<(), ()>,
}

fn start_init(caller: &Caller, cgroup: &Path, to_init: OwnedFd) -> Result<Init> {
    let (socket_channel, to_helper) = channel::pair()?;
    let forked = fence_sys::process::fork_into_jail(File::open(cgroup)?.as_fd(), || {
        // If this fails, the helper finds the channel closed.
        let _ = UnixDatagram::unbound().and_then(|made| to_helper.send_with(&(), &[made.as_fd()]));
        fence_sys::fd::close_others(&[to_init.as_raw_fd()]);
        jail::init(UnixStream::from(to_init).into(), caller)
    });
    let pid = forked.context(
        "cannot make PID and mount namespaces: start the container with --privileged, or remove \
         RestrictNamespaces= from the systemd unit",
    )?;
    Ok(Init {
        pid,
        socket_channel,
    })
}

/// Attaches the programs, and serves the supervisor until it asks to finish or dies.
fn attach_and_serve(
    supervisor: &Supervisor,
    caller: &Caller,
    id: &RunId,
    entry: &mut Entry,
    options: Options,
    passed: Vec<OwnedFd>,
    init: Init,
) -> Result<()> {
    let cgroup = File::open(entry.cgroup())?;
    let subject = Subject::Job {
        is_root: caller.identity.uid.is_root(),
        has_passed_sockets: !passed.is_empty(),
        privileged_ports: caller.is_root,
    };
    let mut programs = Programs::load(
        id,
        cgroup.as_fd(),
        subject,
        registry::kernel_layout()?,
        options,
    )?;
    (programs.hooks.iter()).try_for_each(|hook| hook.attach(cgroup.as_fd()))?;
    if options.verbose {
        // So that its cost is reported with the others'.
        programs.attach_name_check(cgroup.as_fd())?;
    }
    passed::guard(&passed, &mut programs, entry)?;
    // Close the helper's copies, or the sockets would stay open after the job closes them.
    drop(passed);
    let (unix_guard, links) = unix_guard::choose(&mut programs, options, |hooks| {
        attach_all_or_none(hooks, cgroup.as_fd())
    });
    links.keep(entry)?;
    let loaded = Loaded {
        cgroup: entry.cgroup().into(),
        init: Some(init.pid.as_raw_pid()),
        unix_guard,
    };
    let received = init.socket_channel.receive_with();
    let ((), job_socket) = received.context("the jail's first process was killed")?;
    let mut resetter = supervisor.send_maps(&mut programs, loaded, job_socket, options)?;
    while let Some((request, mut descriptors)) =
        supervisor.next_request(&mut resetter, entry.coverage())
    {
        match (request, descriptors.pop()) {
            (Request::CheckNames, Some(socket)) => {
                let attached = programs.attach_name_check(cgroup.as_fd());
                let answer = Channel::<Outcome, ()>::from(UnixStream::from(socket));
                // The supervisor need not be waiting for it any more.
                let _ = answer.send(&attached.map_err(|error| format!("{error:#}")));
            }
            (Request::Remount { slot, path }, Some(socket)) => {
                let path = Path::new(&path);
                if let Err(error) =
                    jail::remount(init.pid, &caller.identity, &socket, SocketSlot(slot), path)
                {
                    let path = path.display();
                    let text =
                        format!("cannot open the new socket {path} to the command: {error:#}");
                    supervisor.0.send(&Reply::Warning(text))?;
                }
            }
            _ => break,
        }
    }
    Ok(())
}

fn attach_all_or_none(hooks: &[Hook], cgroup: BorrowedFd) -> Result<()> {
    let attached = hooks.iter().try_for_each(|hook| hook.attach(cgroup));
    if attached.is_err() {
        for hook in hooks {
            // One that stays can only refuse more.
            let _ = hook.attachment()?.detach(cgroup);
        }
    }
    attached
}
