//! The helper's life: set up, end refused connections, clean up.

use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::wait::waitpid;
use nix::unistd::{self, Pid};

use super::caller::Caller;
use super::connections;
use super::protocol::{Loaded, Reply, Request};
use super::registry::{self, Entry};
use crate::channel::{Channel, readable};
use crate::kernel::{Cutter, Options, Programs};
use crate::{jail, sys};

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
        Err(error) => Reply::Failed(format!("{error:#}")),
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
        (Request::Jail { id, options }, mut fds) => {
            let to_init = fds.pop().context("no descriptor came for the jail")?;
            let entry = Entry::for_job(&id.parse()?)?;
            let mut init = None;
            let served = jail(supervisor, caller, &entry, options, to_init, &mut init);
            // Whatever happened, and whether or not the supervisor is still there to hear of it.
            let killed = registry::kill(entry.cgroup());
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
                caller.forked && caller.identity.uid.is_root(),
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
    entry: &Entry,
    options: Options,
    to_init: OwnedFd,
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
    *init = Some(forked.context(
        "cannot make PID and mount namespaces: in a container, fence needs --privileged",
    )?);
    leave_the_callers_session()?;

    let uid = caller.identity.uid.as_raw();
    let mut programs = Programs::load(cgroup.as_fd(), Some(uid), registry::btf_facts()?, options)?;
    programs.attach(cgroup.as_fd())?;
    let mut cutter = hand_over(supervisor, &mut programs, entry.cgroup(), *init, options)?;
    watch(supervisor, &mut cutter, entry.cgroup());
    Ok(())
}

fn attach(supervisor: &Arc<Supervisor>, id: &str, folder: &Path, options: Options) -> Result<()> {
    let cgroup = File::open(folder)?;
    let mut programs = Programs::load(cgroup.as_fd(), None, registry::btf_facts()?, options)?;
    let mut cutter = hand_over(supervisor, &mut programs, folder, None, options)?;
    ensure!(
        matches!(supervisor.channel.receive()?, Request::Attach),
        "nothing was attached"
    );
    // Written first, so that whatever gets attached can be detached.
    let entry = Entry::for_attachment(&id.parse()?, folder, programs.attachments()?)?;
    let attached = programs.attach(cgroup.as_fd()).and_then(|()| {
        connections::sockets_in(folder).for_each(|socket| cutter.adopt(&socket));
        supervisor.tell(&Reply::Attached, &[])
    });
    if attached.is_err() || watch(supervisor, &mut cutter, folder) == Parting::Asked {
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
    cgroup: &Path,
    init: Option<Pid>,
    options: Options,
) -> Result<Cutter> {
    // Without these, the jail's mounts do what they can, and the receipt names what they cannot.
    let judges_unix_sockets = options.judge_unix_sockets
        && programs
            .judge_unix_sockets(File::open(cgroup)?.as_fd())
            .is_ok();
    let loaded = Loaded {
        cgroup: cgroup.into(),
        init: init.map(Pid::as_raw),
        judges_unix_sockets,
    };
    supervisor.tell(&Reply::Loaded(loaded), &programs.shared_maps()?)?;
    if options.verbose {
        programs.forward_log(Arc::clone(supervisor))?;
    }
    programs.take_cutter()
}

#[derive(PartialEq)]
enum Parting {
    Asked,
    SupervisorDied,
}

/// Ends refused connections until the run is over.
fn watch(supervisor: &Supervisor, cutter: &mut Cutter, cgroup: &Path) -> Parting {
    let mut complained = false;
    loop {
        let [asked, _] = readable([supervisor.channel.as_fd(), cutter.as_fd()], None);
        let mut search = false;
        // Bounded, so that a job that keeps the ring full cannot keep the helper from its supervisor.
        for cut in std::iter::from_fn(|| cutter.next_request()).take(1024) {
            search |= connections::destroy(&cut).is_err();
        }
        match asked.then(|| supervisor.channel.receive()) {
            None => {}
            Some(Ok(Request::CutRevoked)) => search = true,
            Some(Ok(_)) => return Parting::Asked,
            Some(Err(_)) => return Parting::SupervisorDied,
        }
        if search && !connections::disconnect_refused(cutter, cgroup) && !complained {
            complained = supervisor.tell(&Reply::CannotCut, &[]).is_ok();
        }
    }
}
