//! `fence run`: creates the job's cgroup, attaches the eBPF programs, and starts the jail in it.

use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;

use anyhow::{Context, Result};
use fence_common::table::STUB_PORTS;
use rustix::process::{Pid, WaitOptions, waitpid};

use crate::caller::Caller;
use crate::cgroup::placement::{self, Placement};
use crate::channel::Channel;
use crate::ebpf::{Programs, Subject};
use crate::jail::{self, Outcome, SocketSlot};
use crate::protocol::{Loaded, Options, Reply, Request, RunId, UnixGuard};
use crate::registry::{self, Entry};
use crate::supervisor::Supervisor;
use crate::{passed, socket};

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
            .for_each(socket::enlarge_receive_buffer);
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
    let mut entry = Entry::for_job(id, &Placement::of(caller.pid.map(Pid::as_raw_pid))?)?;
    // Fork first, while this process still has one thread. The jail is built while the programs
    // load. That is safe because the supervisor starts the command only after `Reply::Loaded`.
    let init = start_init(caller, entry.cgroup(), descriptors.to_init);
    let pid = init.as_ref().ok().copied();
    let served = init.and_then(|init| {
        caller.leave_session()?;
        attach_and_serve(
            supervisor,
            caller,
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

fn start_init(caller: &Caller, cgroup: &Path, to_init: OwnedFd) -> Result<Pid> {
    let forked = fence_sys::process::fork_into_jail(File::open(cgroup)?.as_fd(), || {
        fence_sys::fd::close_others(&[to_init.as_raw_fd()]);
        jail::init(UnixStream::from(to_init).into(), caller)
    });
    forked.context(
        "cannot make PID and mount namespaces: start the container with --privileged, or remove \
         RestrictNamespaces= from the systemd unit",
    )
}

/// Attaches the programs, and serves the supervisor until it asks to finish or dies.
fn attach_and_serve(
    supervisor: &Supervisor,
    caller: &Caller,
    entry: &mut Entry,
    options: Options,
    passed: Vec<OwnedFd>,
    init: Pid,
) -> Result<()> {
    let cgroup = File::open(entry.cgroup())?;
    let subject = Subject::Job {
        is_root: caller.identity.uid.is_root(),
        has_passed_sockets: !passed.is_empty(),
        privileged_ports: caller.is_root,
    };
    let mut programs = Programs::load(cgroup.as_fd(), subject, registry::btf_facts()?, options)?;
    (programs.hooks.iter()).try_for_each(|hook| hook.attach(cgroup.as_fd()))?;
    if options.verbose {
        // So that its cost is reported with the others'.
        programs.attach_name_check(cgroup.as_fd())?;
    }
    passed::guard(&passed, &mut programs, entry)?;
    // Close the helper's copies, or the sockets would stay open after the job closes them.
    drop(passed);
    let loaded = Loaded {
        cgroup: entry.cgroup().into(),
        init: Some(init.as_raw_pid()),
        unix_guard: attach_security_hooks(&mut programs, cgroup.as_fd())?,
    };
    let mut resetter = supervisor.send_maps(&mut programs, loaded, options)?;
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
                    jail::remount(init, &caller.identity, &socket, SocketSlot(slot), path)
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

/// Attaches the LSM programs that filter Unix sockets. If that fails, the run goes on: the jail's
/// mounts hide the sockets that they can, and the receipt lists the remaining gaps.
fn attach_security_hooks(programs: &mut Programs, cgroup: BorrowedFd) -> Result<UnixGuard> {
    let hooks = match programs.security_hooks.take() {
        None => return Ok(UnixGuard::Absent),
        Some(Ok(hooks)) => hooks,
        Some(Err(error)) => return Ok(UnixGuard::Failed(format!("{error:#}"))),
    };
    if let Err(error) = hooks.iter().try_for_each(|hook| hook.attach(cgroup)) {
        // Detach them all. `UNIX_NAMES` will stay empty, so one left attached would deny the
        // allowed sockets too.
        for hook in &hooks {
            hook.attachment()?.detach(cgroup)?;
        }
        return Ok(UnixGuard::Failed(format!("{error:#}")));
    }
    programs.hooks.extend(hooks);
    Ok(UnixGuard::Active)
}
