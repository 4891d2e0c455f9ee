//! The helper's life: set up, end refused connections, clean up.

use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::wait::waitpid;
use nix::unistd::{self, Pid};

use super::caller::Caller;
use super::cgroups::{self, Placement};
use super::protocol::{Loaded, Reply, Request, UnixGuard};
use super::registry::{self, Entry};
use super::{attachment, connections, diagnosis, passed, remount};
use crate::channel::{Channel, readable};
use crate::dns::Stub;
use crate::jail::SocketSlot;
use crate::kernel::{Cutter, Options, Programs, Subject, security};
use crate::{jail, netlink, sys};

/// The helper's end of the channel. The thread that forwards the programs' log sends on it too.
struct Supervisor {
    channel: Channel<Reply, Request>,
    sending: Mutex<()>,
}

impl Supervisor {
    fn tell(&self, reply: &Reply, fds: &[OwnedFd]) -> Result<()> {
        let _turn = self.sending.lock();
        Ok(self
            .channel
            .send_with(reply, &fds.iter().map(AsFd::as_fd).collect::<Vec<_>>())?)
    }
}

impl log::Log for Supervisor {
    fn enabled(&self, _: &log::Metadata) -> bool {
        true
    }

    fn log(&self, record: &log::Record) {
        let _ = self.tell(&Reply::Log(record.args().to_string()), &[]);
    }

    fn flush(&self) {}
}

/// Serves one run, and returns the process's exit status.
pub fn main(channel: Channel<Reply, Request>, caller: &Caller) -> i32 {
    sys::fd::close_others(&[channel.as_raw_fd()]);
    sys::signal::set_ignored(libc::SIGCHLD, false);
    let supervisor = Arc::new(Supervisor {
        channel,
        sending: Mutex::new(()),
    });
    let reply = match serve(&supervisor, caller) {
        Ok(()) => Reply::Finished,
        Err(error) => Reply::Failed(diagnosis::explain(&error)),
    };
    supervisor.tell(&reply, &[]).is_err().into()
}

/// Lets go of the caller's streams, so that no pipe stays open on the helper's account.
pub fn release_standard_streams() -> Result<()> {
    let null = File::options().read(true).write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdin(&null)?;
    rustix::stdio::dup2_stdout(&null)?;
    Ok(rustix::stdio::dup2_stderr(&null)?)
}

fn serve(supervisor: &Arc<Supervisor>, caller: &Caller) -> Result<()> {
    release_standard_streams()?;
    nix::sys::stat::umask(nix::sys::stat::Mode::from_bits_truncate(0o022));
    supervisor.tell(&Reply::Hello, &[])?;
    match supervisor.channel.receive_with()? {
        (
            Request::Jail {
                id,
                options,
                passed_sockets,
            },
            fds,
        ) => {
            let mut fds = fds.into_iter();
            let to_init = fds.next().context("no descriptor came for the jail")?;
            let passed = fds.by_ref().take(passed_sockets).collect();
            Stub::make_room(fds);
            let mut entry = Entry::for_job(&id.parse()?, &Placement::of(caller.pid)?)?;
            let mut init = None;
            let served = jail(
                supervisor,
                caller,
                &mut entry,
                options,
                (to_init, passed),
                &mut init,
            );
            // Whatever happened, and whether or not the supervisor is still there to hear of it.
            let killed = cgroups::kill(entry.cgroup());
            if let (Some(init), Ok(())) = (init, &killed) {
                waitpid(init, None)?;
            }
            served.and(killed).and(entry.remove())
        }
        (
            Request::Load {
                id,
                options,
                cgroup,
            },
            _,
        ) => {
            ensure!(
                caller.is_root && caller.identity.uid.is_root(),
                "only root may attach"
            );
            leave_the_callers_session()?;
            attach(supervisor, &id, Path::new(&cgroup), options)
        }
        _ => bail!("the helper was asked for something out of turn"),
    }
}

fn jail(
    supervisor: &Arc<Supervisor>,
    caller: &Caller,
    entry: &mut Entry,
    options: Options,
    (to_init, passed): (OwnedFd, Vec<OwnedFd>),
    init: &mut Option<Pid>,
) -> Result<()> {
    let cgroup = File::open(entry.cgroup())?;
    // First, since a fork needs a process with one thread. The jail is built while the programs
    // load, and runs nothing until the supervisor has heard that they are attached.
    let forked = sys::process::fork_into_jail(cgroup.as_fd(), || {
        sys::fd::close_others(&[to_init.as_raw_fd()]);
        caller.restore_limits();
        jail::init(UnixStream::from(to_init).into(), &caller.identity)
    });
    let init = *init.insert(forked.context(
        "cannot make PID and mount namespaces: start the container with --privileged, or remove \
         RestrictNamespaces= from the systemd unit",
    )?);
    leave_the_callers_session()?;

    let subject = Subject::Job {
        is_root: caller.identity.uid.is_root(),
        has_passed_sockets: !passed.is_empty(),
        privileged_ports: caller.is_root,
    };
    let mut programs = Programs::load(cgroup.as_fd(), subject, registry::btf_facts()?, options)?;
    (programs.hooks.iter()).try_for_each(|hook| hook.attach(cgroup.as_fd()))?;
    passed::guard(&passed, &mut programs, entry)?;
    // A connection ends only when its last holder closes it.
    drop(passed);
    let loaded = Loaded {
        cgroup: entry.cgroup().into(),
        init: Some(init.as_raw()),
        unix_guard: match options.judge_unix_sockets && security::has_bpf_module() {
            true => attach_security_hooks(&mut programs, cgroup.as_fd())?,
            false => UnixGuard::Absent,
        },
    };
    let mut cutter = hand_over(supervisor, &mut programs, loaded, options)?;
    while let Some((Request::Remount { slot, path }, fds)) =
        watch(supervisor, &mut cutter, entry.cgroup())
    {
        let (socket, path) = (fds.first().context("no socket came")?, Path::new(&path));
        if let Err(error) = remount::remount(init, &caller.identity, socket, SocketSlot(slot), path)
        {
            let text = format!(
                "cannot open the new socket {} to the command: {error:#}",
                path.display()
            );
            supervisor.tell(&Reply::Warning(text), &[])?;
        }
    }
    Ok(())
}

/// Without these, the jail's mounts do what they can, and the receipt names what they cannot.
fn attach_security_hooks(programs: &mut Programs, cgroup: BorrowedFd) -> Result<UnixGuard> {
    let hooks = match programs.load_security_hooks() {
        Ok(hooks) => hooks,
        Err(error) => return Ok(UnixGuard::Failed(format!("{error:#}"))),
    };
    if let Err(error) = hooks.iter().try_for_each(|hook| hook.attach(cgroup)) {
        // One that stayed would refuse the listed sockets too.
        for hook in &hooks {
            hook.attachment()?.detach(cgroup)?;
        }
        return Ok(UnixGuard::Failed(format!("{error:#}")));
    }
    programs.hooks.extend(hooks);
    Ok(UnixGuard::Active)
}

fn attach(supervisor: &Arc<Supervisor>, id: &str, folder: &Path, options: Options) -> Result<()> {
    let (cgroup, facts) = (File::open(folder)?, registry::btf_facts()?);
    let mut programs = Programs::load(cgroup.as_fd(), Subject::Attachment, facts, options)?;
    let loaded = Loaded {
        cgroup: folder.into(),
        init: None,
        unix_guard: match options.judge_unix_sockets {
            true => attachment::add_unix_guard(&mut programs, cgroup.as_fd()),
            false => UnixGuard::Absent,
        },
    };
    let mut cutter = hand_over(supervisor, &mut programs, loaded, options)?;
    ensure!(
        matches!(supervisor.channel.receive()?, Request::Attach),
        "nothing was attached"
    );
    // Written first, so that whatever gets attached can be detached.
    let entry = Entry::for_attachment(&id.parse()?, folder, &programs.hooks)?;
    let attached = attachment::attach(&programs.hooks, &mut cutter, folder, options.audit)
        .and_then(|links| supervisor.tell(&Reply::Attached, &[]).map(|()| links));
    let is_detached = attached.is_err()
        || matches!(
            watch(supervisor, &mut cutter, folder),
            Some((Request::Finish, _))
        );
    let attached = attached.map(drop);
    if is_detached || options.audit {
        entry.remove()?;
    }
    attached
}

/// Signals for the caller's process group are no business of the helper's, SIGKILL least of all.
fn leave_the_callers_session() -> Result<()> {
    unistd::setsid()?;
    Ok(unistd::chdir("/")?)
}

fn hand_over(
    supervisor: &Arc<Supervisor>,
    programs: &mut Programs,
    loaded: Loaded,
    options: Options,
) -> Result<Cutter> {
    if options.verbose {
        for (name, cost) in programs.verification_costs()? {
            let line = format!("verified {name} in {cost} instructions");
            supervisor.tell(&Reply::Log(line), &[])?;
        }
    }
    supervisor.tell(&Reply::Loaded(loaded), &programs.shared_maps()?)?;
    if options.verbose {
        programs.forward_log(Arc::clone(supervisor))?;
    }
    programs.take_cutter()
}

/// Ends refused connections until a request comes for something else, or the supervisor dies.
fn watch(
    supervisor: &Supervisor,
    cutter: &mut Cutter,
    cgroup: &Path,
) -> Option<(Request, Vec<OwnedFd>)> {
    let mut complained = false;
    loop {
        let [asked, _] = readable([supervisor.channel.as_fd(), cutter.as_fd()], None);
        let mut search = false;
        // Bounded, so that a job that keeps the ring full cannot keep the helper from its supervisor.
        for cut in std::iter::from_fn(|| cutter.next_request()).take(1024) {
            search |= netlink::sockets::destroy(&cut).is_err();
        }
        match asked.then(|| supervisor.channel.receive_with()) {
            None => {}
            Some(Ok((Request::CutRevoked, _))) => search = true,
            Some(other) => return other.ok(),
        }
        if search && !connections::disconnect_refused(cutter, cgroup) && !complained {
            complained = supervisor.tell(&Reply::CannotCut, &[]).is_ok();
        }
    }
}
