//! The keeper's life, from its fork to its last message.

use std::os::fd::{AsFd, OwnedFd, RawFd};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use fence_core::warning::Warning;
use fence_sys::identity::set_capabilities;
use fence_wire::channel::{Channel, Fd, readable};
use rustix::thread::CapabilitySet;
use tokio::time::{Instant, sleep_until};

use super::moved_roots::Roots;
use super::private::PrivateState;
use super::quarantine::{self, ChangedPaths};
use super::replaced_files::WritableFiles;
use crate::held::Held;
use crate::os::path_watch::PathWatch;
use crate::os::readiness::Readiness;
use crate::os::runtime::run_tasks;
use crate::os::streams::warn;
use crate::sandbox::copy::CopyInUse;
use crate::sandbox::git_guard::Guard;
use crate::sandbox::plan::watch::FileWatch;

/// The keeper sets its inotify watches only after this long. Closing them takes the kernel
/// milliseconds, which would delay the end of a very short command.
const WATCH_DELAY: Duration = Duration::from_millis(20);

/// All that the keeper looks after.
pub struct Duties {
    pub watch: FileWatch,
    pub guards: Vec<Guard>,
    pub private: PrivateState,
    pub copy: Option<(Held, CopyInUse)>,
    /// Where protected paths are moved to.
    pub moved_to: Option<PathBuf>,
}

/// A pidfd of the jail's first process. It becomes readable when the whole jail is gone.
#[derive(serde::Serialize, serde::Deserialize)]
pub struct JailExit(pub Fd);

pub fn serve(supervisor: &Channel<ChangedPaths, JailExit>, mut duties: Duties) -> Result<()> {
    // A signal to fence's process group must not end this process.
    rustix::process::setsid()?;
    set_capabilities(CapabilitySet::empty(), CapabilitySet::empty())?;
    rustix::thread::set_no_new_privs(true)?;
    let writable = match &duties.watch.search {
        Some(search) => &search.roots[..],
        None => &[],
    };
    let roots = Roots::open(writable);
    let files = WritableFiles::open(writable);

    let mut changed = ChangedPaths::default();
    let mut has_run = false;
    // With no jail to follow, the command never started.
    if let Ok(JailExit(Fd(exit))) = supervisor.receive() {
        has_run = true;
        // If the files cannot be watched, they are still compared at the end.
        let _ = duties.sync_until(&exit);
        while readable([exit.as_fd()], None) == [false] {}
        changed = quarantine::finish(&duties.watch, duties.moved_to.as_deref());
        if let Some(search) = &duties.watch.search {
            search.save_indexes();
        }
        roots.flag_moved(&mut changed);
        changed.warnings.extend(
            files
                .rescue(duties.moved_to.as_deref())
                .into_iter()
                .map(Warning::Problem),
        );
    }
    if let Some((held, copy)) = duties.copy.filter(|_| has_run) {
        changed.warnings.extend(copy.finish(&held));
        if let Some(search) = &duties.watch.search {
            let _ = crate::held::close(held, &search.context);
        }
    }
    for guard in duties.guards {
        changed
            .warnings
            .extend(guard.finish().into_iter().map(Warning::Problem));
    }
    changed
        .warnings
        .extend(duties.private.finish().into_iter().map(Warning::Problem));
    if supervisor.send(&changed).is_err() {
        // The supervisor has gone, and with it the record.
        for warning in &changed.warnings {
            if let Warning::Problem(text) = warning {
                warn(text);
            }
        }
    }
    Ok(())
}

impl Duties {
    pub fn is_empty(&self) -> bool {
        !self.watch.is_needed() && self.guards.is_empty() && self.private.is_empty()
    }

    /// The locks that the keeper must go on holding.
    pub fn descriptors(&self) -> Vec<RawFd> {
        let guards = self.guards.iter().filter_map(Guard::descriptor);
        let mut all = Vec::from_iter(guards.chain(self.private.descriptor()));
        if let Some((held, copy)) = &self.copy {
            all.extend(held.descriptors());
            all.extend(copy.descriptor());
        }
        all
    }

    /// Keeps the job's copies in step with the user's files, until `exit` is readable.
    fn sync_until(&mut self, exit: &OwnedFd) -> Result<()> {
        let mut paths = Vec::from_iter(self.guards.iter().flat_map(Guard::watched));
        paths.extend(self.private.watched());
        let patience = (!paths.is_empty()).then_some(WATCH_DELAY);
        if readable([exit.as_fd()], patience) == [true] {
            return Ok(());
        }
        run_tasks(async {
            let mut files = PathWatch::new(paths)?;
            let exit = Readiness::new(exit)?;
            loop {
                for guard in &mut self.guards {
                    // Ignore an error: a file may be half written. `finish` reports what still fails.
                    let _ = guard.sync();
                }
                self.private.sync();
                let retry_at = self.private.retry_at().map(Instant::from_std);
                tokio::select! {
                    biased;
                    exited = exit.woken() => return Ok(exited?),
                    changed = files.changed() => changed?,
                    () = sleep_until(retry_at.unwrap_or_else(Instant::now)), if retry_at.is_some() => {}
                }
            }
        })
    }
}
