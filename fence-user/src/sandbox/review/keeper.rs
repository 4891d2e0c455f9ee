//! The keeper's life, from its fork to its last message.

use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use fence_core::policy::Context;
use fence_core::warning::Warning;
use fence_sys::fd::current_path;
use fence_sys::identity::set_capabilities;
use fence_wire::channel::{Channel, Fd, readable};
use fence_wire::warden::{Actor, Change, Request, ToWarden};
use rustix::thread::CapabilitySet;
use tokio::time::{Instant, sleep_until};

use super::account::Account;
use super::following::Following;
use super::journal::Fact;
use super::outcome::{ChangedPaths, Outcome};
use super::private::PrivateState;
use super::taking::take_all;
use super::warden::Warden;
use crate::os::path_watch::PathWatch;
use crate::os::readiness::Readiness;
use crate::os::runtime::run_tasks;
use crate::os::streams::warn;
use crate::sandbox::copy::CopyInUse;
use crate::sandbox::git_guard::Guards;
use crate::sandbox::plan::watch::FileWatch;

/// The keeper sets its inotify watches only after this long. Closing them takes the kernel
/// milliseconds, which would delay the end of a very short command.
const WATCH_DELAY: Duration = Duration::from_millis(20);

/// All that the keeper looks after.
pub struct Duties {
    pub watch: FileWatch,
    pub account: Account,
    pub warden: ToWarden,
    pub guards: Guards,
    pub private: PrivateState,
    pub copy: Option<CopyInUse>,
    pub context: Context,
}

/// A pidfd of the jail's first process. It becomes readable when the whole jail is gone.
#[derive(serde::Serialize, serde::Deserialize)]
pub struct JailExit(pub Fd);

#[derive(serde::Serialize, serde::Deserialize)]
pub enum FromKeeper {
    /// The job may start.
    Ready,
    Finished(ChangedPaths),
}

struct Keeper {
    account: Account,
    following: Following,
    guards: Guards,
    private: PrivateState,
    copy: Option<CopyInUse>,
    /// The directories that are searched, held open, each with its path at the start.
    roots: Vec<(File, PathBuf)>,
}

impl Duties {
    pub fn is_empty(&self) -> bool {
        !self.watch.is_needed()
            && self.account.held.is_none()
            && self.guards.is_empty()
            && self.private.is_empty()
    }

    /// What the keeper must go on holding open.
    pub fn descriptors(&self) -> Vec<RawFd> {
        let mut descriptors = self.guards.descriptors();
        descriptors.extend(self.private.descriptor());
        descriptors.extend(self.copy.as_ref().and_then(CopyInUse::descriptor));
        descriptors.extend(self.account.descriptors());
        descriptors.push(self.warden.stream().as_raw_fd());
        descriptors
    }
}

pub fn serve(supervisor: &Channel<FromKeeper, JailExit>, duties: Duties) -> Result<()> {
    // A signal to fence's process group must not end this process.
    rustix::process::setsid()?;
    set_capabilities(CapabilitySet::empty(), CapabilitySet::empty())?;
    rustix::thread::set_no_new_privs(true)?;
    let mut keeper = Keeper::begin(duties);

    let mut outcome = Outcome::default();
    // With no jail to follow, the command never started.
    if let Ok(JailExit(Fd(exit))) = supervisor.receive() {
        keeper.following.await_start(&mut keeper.account);
        // Ignore an error: if the supervisor has gone, the jail goes too.
        let _ = supervisor.send(&FromKeeper::Ready);
        keeper.following.look_for_early_changes(&keeper.account);
        // If the files cannot be watched, they are still compared at the end.
        let _ = keeper.sync_until(&exit);
        while readable([exit.as_fd()], None) == [false] {}
        keeper.take_what_the_job_made(&mut outcome);
    }
    let finished = FromKeeper::Finished(keeper.finish(outcome));
    if supervisor.send(&finished).is_err()
        && let FromKeeper::Finished(changed) = finished
    {
        // The supervisor has gone, and with it the record.
        for warning in &changed.warnings {
            if let Warning::Problem(text) = warning {
                warn(text);
            }
        }
    }
    Ok(())
}

impl Keeper {
    fn begin(duties: Duties) -> Self {
        let account = duties.account;
        let mut request = Request {
            time_of_death: account.new_time_of_death().map(|file| Fd(file.into())),
            ..Request::default()
        };
        duties.guards.ask(&mut request);
        duties.private.ask(&mut request);
        let warden = Warden::new(duties.warden);
        let open = |root: &PathBuf| {
            let mut options = File::options();
            let flags = libc::O_PATH | libc::O_DIRECTORY;
            let file = options.read(true).custom_flags(flags).open(root).ok()?;
            Some((file, root.clone()))
        };
        Self {
            roots: account.ledger.roots.keys().filter_map(open).collect(),
            following: Following::begin(warden, duties.watch, duties.context, request, &account),
            account,
            guards: duties.guards,
            private: duties.private,
            copy: duties.copy,
        }
    }

    /// Keeps the job's copies in step with the user's files, until `exit` is readable.
    fn sync_until(&mut self, exit: &OwnedFd) -> Result<()> {
        let mut paths = self.guards.watched();
        paths.extend(self.private.watched());
        run_tasks(async {
            let exit = Readiness::new(exit)?;
            let reports = Readiness::new(self.following.warden.socket())?;
            let mut files = None;
            let mut due = (!paths.is_empty()).then(|| Instant::now() + WATCH_DELAY);
            loop {
                self.follow();
                let has_work = self.following.has_work();
                tokio::select! {
                    biased;
                    exited = exit.woken() => return Ok(exited?),
                    changed = changed(&mut files) => changed?,
                    () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {}
                    () = tokio::task::yield_now(), if has_work => continue,
                    _ = reports.woken(), if !self.following.warden.is_gone() => continue,
                }
                if files.is_none() {
                    // Without inotify, the copies are compared at the end.
                    files = PathWatch::new(paths.clone()).ok();
                }
                self.guards.sync();
                self.private.sync();
                due = self.private.retry_at().map(Instant::from_std);
            }
        })
    }

    fn follow(&mut self) {
        let mut is_news = self.read_events();
        loop {
            if is_news {
                self.guards.sync();
            }
            if !self.guards.has_unconfirmed() {
                return;
            }
            // The job may have written a part of what the guards have read.
            self.following
                .warden
                .ask(&Request::default(), &mut self.account);
            is_news = self.read_events();
            self.guards.confirm();
        }
    }

    /// Returns whether the guards have something to mend.
    fn read_events(&mut self) -> bool {
        let mut is_news = false;
        let mut request = Request::default();
        self.following.step(&mut self.account, &mut |event| {
            if self.guards.saw(event) {
                is_news = true;
                if let Change::Moved { .. } = event.change {
                    request
                        .watches
                        .extend(self.guards.watches_in(event.path.as_ref()));
                }
            }
        });
        if !request.watches.is_empty() {
            self.following.warden.ask(&request, &mut self.account);
        }
        if self.account.ledger.is_blind {
            self.guards.lost();
        }
        is_news
    }

    fn take_what_the_job_made(&mut self, outcome: &mut Outcome) {
        self.following.warden.read_to_end(&mut self.account);
        self.follow();
        self.note_moved_roots();
        if self.account.ledger.is_blind {
            self.account.ledger.ended = self.account.time_of_death();
        }
        let last = self.following.last_versions(&self.account);
        let Following { warden, search, .. } = &mut self.following;
        if let Some(search) = search {
            self.account.ledger.update(search);
        }
        let changed = warden
            .changed
            .take()
            .filter(|_| !self.account.ledger.is_blind);
        let mut catch_up = |account: &mut Account| warden.ask(&Request::default(), account);
        take_all(
            &mut self.account,
            search.as_ref(),
            changed,
            &last,
            &mut catch_up,
            outcome,
        );
        if let Some(search) = search {
            search.save_indexes();
        }

        for loss in &warden.losses {
            outcome.note_unwatched(Path::new(&loss.path), &loss.why);
        }
        for failure in &self.following.uncovered {
            outcome.note_unwatched(Path::new(&failure.path), &failure.why);
        }
    }

    /// No event tells that a directory above a root was renamed.
    fn note_moved_roots(&mut self) {
        for (file, from) in std::mem::take(&mut self.roots) {
            if file.metadata().is_ok_and(|it| it.nlink() > 0)
                && let Ok(now) = current_path(file.as_raw_fd())
                && self.account.ledger.roots.contains_key(&from)
                && !self.account.ledger.roots.contains_key(&now)
            {
                let by = Actor::Outside;
                self.account.note(&now, Fact::Moved { from, by });
            }
        }
    }

    fn finish(self, outcome: Outcome) -> ChangedPaths {
        let of_guards = self.guards.finish();
        let mut changed = outcome.finish(&self.account);
        changed.warnings.extend(of_guards);
        let of_private = self.private.finish(self.account.held.as_ref()).into_iter();
        changed.warnings.extend(of_private.map(Warning::Problem));
        // Also if the job never started, since resuming has unsettled the earlier run's copy.
        if let Some((copy, held)) = self.copy.zip(self.account.held.as_ref()) {
            changed.warnings.extend(copy.finish(held));
        }
        if self.account.ledger.started.is_none() {
            self.account.abandon();
            return changed;
        }
        changed.close(self.account, &self.following.context)
    }
}

async fn changed(files: &mut Option<PathWatch>) -> std::io::Result<()> {
    match files {
        Some(files) => files.changed().await,
        None => std::future::pending().await,
    }
}
