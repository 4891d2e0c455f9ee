//! The default location of records: `<state>/runs/<id>.json` and `<id>.jsonl`.

use std::collections::BTreeSet;
use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, BufReader};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use fence_core::printable::shown;
use fence_core::receipt::{Receipt, parse};
use fence_wire::RunId;
use jiff::Timestamp;

use crate::os::owner;

pub(super) const RECEIPT: &str = "json";
pub(super) const EVENTS: &str = "jsonl";
pub(super) const DRAFT: &str = "draft";
/// Empty files that say why an old run is kept, so that pruning need not read it again.
pub(super) const DENIED: &str = "denied";
pub(super) const REACHED: &str = "reached";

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
    for extension in [DRAFT, DENIED, REACHED, RECEIPT, EVENTS] {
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

pub(super) fn is_live(runs: &Path, id: &RunId) -> bool {
    open(&path(runs, id, EVENTS))
        .is_ok_and(|events| matches!(events.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

/// Whether the run has a record. One that is still setting up, or was killed then, has empty files.
pub(super) fn has_record(runs: &Path, id: &RunId) -> bool {
    [RECEIPT, EVENTS].iter().any(|extension| {
        let metadata = path(runs, id, extension).metadata();
        metadata.is_ok_and(|metadata| metadata.is_file() && metadata.len() > 0)
    })
}

/// Reads the receipt of a finished run, and otherwise the events, which are more up to date.
pub(super) fn read(runs: &Path, id: &RunId) -> anyhow::Result<Receipt> {
    let read = |extension| {
        let path = path(runs, id, extension);
        let read = || anyhow::Ok(parse(BufReader::new(open(&path)?))?.last);
        read().with_context(|| format!("cannot read {}", shown(&path)))
    };
    match read(RECEIPT) {
        Ok(receipt) if receipt.run.ended.is_some() => Ok(receipt),
        receipt => read(EVENTS).or(receipt),
    }
}

/// root prunes a user's directory, so this follows no symlink and waits for no FIFO.
pub(super) fn open(path: &Path) -> io::Result<File> {
    OpenOptions::new()
        .read(true)
        .custom_flags(libc::O_NONBLOCK | libc::O_NOFOLLOW)
        .open(path)
}
