//! The keeper: a process that looks after the user's files during a run and after it.
//!
//! It passes on git settings and sign-ins while the job runs. When the jail is gone, it moves new
//! protected paths aside and puts the repositories back as they were. It is a process of its own, with
//! the job's user and no capability, so that all of this also happens if the supervisor is killed.

use std::os::fd::{AsFd, OwnedFd, RawFd};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use fence_sys::identity::set_capabilities;
use fence_wire::channel::{Channel, readable};
use fence_wire::child::{Child, Fork};
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use rustix::thread::CapabilitySet;

use super::moved_roots::Roots;
use super::quarantine::{self, ChangedPaths};
use super::replaced_files::WritableFiles;
use crate::os::path_watch::PathWatch;
use crate::os::readiness::Readiness;
use crate::os::runtime::run_tasks;
use crate::os::streams::warn;
use crate::sandbox::agents::PrivateState;
use crate::sandbox::git_guard::Guard;
use crate::sandbox::plan::watch::FileWatch;

/// Closing inotify watches takes the kernel milliseconds, which a command this short is spared.
const WATCH_DELAY: Duration = Duration::from_millis(20);

/// All that the keeper looks after.
pub struct Duties {
    pub watch: FileWatch,
    pub guards: Vec<Guard>,
    pub private: PrivateState,
    /// Where protected paths are moved to.
    pub store: Option<PathBuf>,
}

/// The supervisor's end. Dropping it waits for the keeper, which waits for the jail to be gone.
pub struct Keeper(Option<Child<(), ChangedPaths>>);

impl Keeper {
    /// Starts the process, if there is anything for it to do.
    pub fn start(duties: Duties) -> Result<Self> {
        if !duties.watch.is_needed() && duties.guards.is_empty() && duties.private.is_empty() {
            return Ok(Self(None));
        }
        // The name lacks "fence", so that `pkill fence` spares it. Standard error is for its last lines.
        let fork = Fork::named(c"file-keeper")
            .keeping(duties.descriptors())
            .keeping_stderr();
        // Only the child takes the duties out, from its own copy of this variable.
        let mut duties = Some(duties);
        let keeper = fork.start(|supervisor| match duties.take() {
            Some(duties) => serve(&supervisor, duties),
            None => Ok(()),
        })?;
        for guard in duties.into_iter().flat_map(|duties| duties.guards) {
            guard.disown();
        }
        Ok(Self(Some(keeper)))
    }

    /// Tells the keeper which process is the jail's first. Call it before the command starts.
    pub fn follow(&self, init: Option<i32>) -> Result<()> {
        let Some(keeper) = &self.0 else {
            return Ok(());
        };
        let init = init
            .and_then(Pid::from_raw)
            .context("the jail has no first process")?;
        let exit = pidfd_open(init, PidfdFlags::empty())?;
        keeper
            .channel()
            .send_with(&(), &[exit.as_fd()])
            .context("the process that looks after the files has ended")
    }

    /// Waits until the jail is gone, and the keeper has finished.
    pub fn finish(&self) -> Result<ChangedPaths> {
        let Some(keeper) = &self.0 else {
            return Ok(ChangedPaths::default());
        };
        keeper
            .channel()
            .receive()
            .context("the process that looks after them was killed")
    }
}

fn serve(supervisor: &Channel<ChangedPaths, ()>, mut duties: Duties) -> Result<()> {
    // A signal to fence's process group must not end this process.
    rustix::process::setsid()?;
    // Root must see at the end all that it saw at the start, as in another user's private home.
    let mut to_look = CapabilitySet::empty();
    to_look.set(
        CapabilitySet::DAC_READ_SEARCH,
        rustix::process::getuid().is_root(),
    );
    set_capabilities(to_look, to_look)?;
    rustix::thread::set_no_new_privs(true)?;
    let writable = || {
        duties
            .watch
            .searched()
            .into_iter()
            .flat_map(|search| &search.roots)
    };
    let (roots, files) = (Roots::open(writable()), WritableFiles::open(writable()));

    // With no jail to follow, the command never started.
    let exit = supervisor
        .receive_with()
        .ok()
        .and_then(|(_, mut exit)| exit.pop());
    let mut changed = ChangedPaths::default();
    if let Some(exit) = exit {
        // If the files cannot be watched, they are still compared at the end.
        let _ = duties.sync_until(&exit);
        while readable([exit.as_fd()], None) == [false] {}
        changed = quarantine::finish(&duties.watch, duties.store.as_deref());
        roots.flag_moved(&mut changed);
        changed.lines.extend(files.rescue(duties.store.as_deref()));
    }
    changed
        .lines
        .extend(duties.guards.into_iter().flat_map(Guard::finish));
    changed.lines.extend(duties.private.finish());
    if supervisor.send(&changed).is_err() {
        changed.lines.iter().for_each(|line| warn(line));
    }
    Ok(())
}

impl Duties {
    fn descriptors(&self) -> Vec<RawFd> {
        let guards = self.guards.iter().filter_map(Guard::descriptor);
        guards.chain(self.private.descriptor()).collect()
    }

    fn sync_until(&mut self, exit: &OwnedFd) -> Result<()> {
        let mut paths = Vec::from_iter(self.guards.iter().flat_map(Guard::watched));
        paths.extend(self.private.watched());
        let patience = (!paths.is_empty()).then_some(WATCH_DELAY);
        if readable([exit.as_fd()], patience) == [true] {
            return Ok(());
        }
        run_tasks(async {
            let (mut files, exit) = (PathWatch::new(paths)?, Readiness::new(exit)?);
            loop {
                // A file may be half written. What still fails at the end is reported then.
                self.guards.iter_mut().for_each(|guard| _ = guard.sync());
                self.private.sync();
                tokio::select! {
                    biased;
                    exited = exit.woken() => return Ok(exited?),
                    changed = files.changed() => changed?,
                }
            }
        })
    }
}
