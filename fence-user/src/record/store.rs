//! The default location of records: `<state>/runs/<id>.json` and `<id>.jsonl`.

use std::collections::BTreeSet;
use std::fs::{self, File, OpenOptions, TryLockError};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use jiff::{SignedDuration, Timestamp};

use crate::os::owner;
use fence_helper::protocol::RunId;

pub(super) const RECEIPT: &str = "json";
pub(super) const EVENTS: &str = "jsonl";
pub(super) const DRAFT: &str = "draft";

const KEEP_RUNS: usize = 500;
const KEEP_FOR: SignedDuration = SignedDuration::from_hours(30 * 24);

/// A run's two files in the default location.
pub(super) struct Stored {
    pub runs: PathBuf,
    pub id: RunId,
    pub receipt: File,
    /// Locked during the run, so that `prune` does not remove it.
    pub events: File,
}

impl Stored {
    pub fn create(state_dir: &Path, id: &RunId) -> io::Result<Self> {
        let runs = runs_dir(state_dir);
        owner::create_dir_all(&runs)?;
        let events = owner::create_new(&path(&runs, id, EVENTS))?;
        // Ignore errors: on a filesystem without locks, only the protection from `prune` is lost.
        let _ = events.try_lock();
        let receipt =
            owner::create_new(&path(&runs, id, RECEIPT)).inspect_err(|_| remove(&runs, id))?;
        Ok(Self {
            runs,
            id: id.clone(),
            receipt,
            events,
        })
    }
}

pub(super) fn runs_dir(state_dir: &Path) -> PathBuf {
    state_dir.join("runs")
}

pub(super) fn path(runs: &Path, id: &RunId, extension: &str) -> PathBuf {
    runs.join(format!("{id}.{extension}"))
}

pub(super) fn remove(runs: &Path, id: &RunId) {
    for extension in [DRAFT, RECEIPT, EVENTS] {
        let _ = fs::remove_file(path(runs, id, extension));
    }
}

/// The runs, newest first. Reads only the file names.
pub(super) fn list(runs: &Path) -> io::Result<impl Iterator<Item = (RunId, Timestamp)>> {
    let mut ids = BTreeSet::new();
    for entry in fs::read_dir(runs)? {
        let name = entry?.file_name();
        if let Some((id, RECEIPT | EVENTS)) = name.to_str().and_then(|name| name.split_once('.')) {
            ids.extend(id.parse::<RunId>());
        }
    }
    let dated = |id: RunId| super::id::time_of(&id).map(|time| (id, time));
    Ok(ids.into_iter().rev().filter_map(dated))
}

/// Removes runs that are too old or beyond the maximum count, unless they are still running. The
/// next run retries whatever cannot be removed now.
pub(super) fn prune(runs: &Path, now: Timestamp) {
    for (newer, (id, started)) in list(runs).into_iter().flatten().enumerate() {
        let expired = newer >= KEEP_RUNS || now.duration_since(started) > KEEP_FOR;
        if expired && !is_live(runs, &id) {
            remove(runs, &id);
        }
    }
}

fn is_live(runs: &Path, id: &RunId) -> bool {
    OpenOptions::new()
        .read(true)
        .custom_flags(libc::O_NONBLOCK | libc::O_NOFOLLOW)
        .open(path(runs, id, EVENTS))
        .is_ok_and(|events| matches!(events.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pruning_takes_the_old_and_the_surplus_but_no_live_run_and_no_other_file() {
        let state = tempfile::tempdir().unwrap();
        let (runs, now) = (runs_dir(state.path()), Timestamp::now());
        let run = |age| Stored::create(state.path(), &super::super::id::id_at(now - age)).unwrap();
        let kept = |id: &RunId| [RECEIPT, EVENTS].map(|kind| path(&runs, id, kind).exists());
        let hour = SignedDuration::from_hours(1);

        let live = run(KEEP_FOR * 2);
        let (old, recent) = (run(KEEP_FOR + hour).id, run(KEEP_FOR - hour).id);
        fs::write(runs.join("notes.json"), "").unwrap();
        prune(&runs, now);
        assert_eq!((kept(&old), kept(&recent)), ([false; 2], [true; 2]));

        let newer: Vec<_> = (0..KEEP_RUNS).map(|_| run(hour).id).collect();
        prune(&runs, now);
        assert_eq!((kept(&recent), kept(&live.id)), ([false; 2], [true; 2]));
        assert!(newer.iter().all(|id| kept(id) == [true; 2]));
        assert!(runs.join("notes.json").exists());
    }
}
