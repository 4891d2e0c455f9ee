//! Keeps the copied files in step with a git that the user runs while the copy is made. With the files of
//! one commit and the HEAD of the next, the job's `git commit -a` would undo the user's commit.

use std::io;
use std::path::Path;
use std::time::{Duration, SystemTime};

use super::screen::Screen;
use crate::held::base::Record as Had;
use crate::held::git::lock::lock_of;
use crate::held::git::record::Record;
use crate::held::git::state::{HEAD, INDEX};
use crate::held::store::Held;

/// An older lock is stale, or that of a git which waits for an editor.
const BUSY: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_millis(2);
/// A file's time lags behind the clock by up to this.
const CLOCK_TICK: Duration = Duration::from_millis(10);

pub struct CatchUp<'a> {
    held: &'a Held,
    record: &'a Record,
    screen: &'a Screen<'a>,
    /// The copy has all that the user did before this.
    since: SystemTime,
}

impl<'a> CatchUp<'a> {
    pub fn new(held: &'a Held, record: &'a Record, screen: &'a Screen) -> Self {
        Self {
            held,
            record,
            screen,
            since: SystemTime::try_from(held.about.started).unwrap_or(SystemTime::UNIX_EPOCH),
        }
    }

    /// Copies again what has changed in each working tree whose index git has written meanwhile.
    pub fn follow_git(&mut self) -> io::Result<()> {
        let now = SystemTime::now() - CLOCK_TICK;
        for checkout in &self.record.checkouts {
            let index = self.record.common.join(&checkout.worktree).join(INDEX);
            wait_for_git(&lock_of(&index));
            if modified(&index).is_some_and(|it| it >= self.since) {
                self.copy_changes(&checkout.tree)?;
            }
        }
        self.since = self.since.max(now);
        Ok(())
    }

    fn copy_changes(&self, tree: &Path) -> io::Result<()> {
        let base = self.held.base()?;
        let is_left_alone = |path: &Path| {
            path.ends_with(".git")
                || path.join(HEAD).is_file()
                || matches!(base.get(path), Some(Had::Excluded | Had::Shared))
                || (self.screen.is_hidden)(path)
        };
        match self.held.refresh(tree, &is_left_alone) {
            // git is removing files, and will write the index again.
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            refreshed => refreshed.map(drop),
        }
    }
}

fn wait_for_git(lock: &Path) {
    let is_fresh = |time: SystemTime| time.elapsed().is_ok_and(|age| age < BUSY);
    let began = SystemTime::now();
    while modified(lock).is_some_and(is_fresh) && is_fresh(began) {
        std::thread::sleep(RETRY);
    }
}

fn modified(path: &Path) -> Option<SystemTime> {
    path.symlink_metadata().and_then(|it| it.modified()).ok()
}
