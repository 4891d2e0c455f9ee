//! A user's store of runs. root reads and prunes it too, so no file in it is trusted.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, BufReader, ErrorKind};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use fence_core::printable::shown;
use fence_core::receipt::{
    Body, Event, Latest, ReadFor, Reader, Receipt, RunFile, Started, runs_directory,
};
use fence_wire::RunId;
use jiff::Timestamp;

use crate::os::owner;
use crate::run_id;

/// The files that hold a run's record. Its others are empty or temporary.
const RECORD_FILES: [RunFile; 2] = [RunFile::Receipt, RunFile::Events];

pub struct StoredRuns {
    directory: PathBuf,
}

impl StoredRuns {
    pub fn of(state_dir: &Path) -> Self {
        Self {
            directory: runs_directory(state_dir),
        }
    }

    pub fn directory(&self) -> &Path {
        &self.directory
    }

    /// The run that has the id `typed`, or else the newest with that name, or else the one whose id
    /// starts with it.
    pub fn find(&self, typed: &str) -> Result<Option<RunId>> {
        if let Ok(id) = typed.parse()
            && self.has_record(&id)
        {
            return Ok(Some(id));
        }
        let ids = || self.ids().into_iter().flatten();
        match ids().find(|id| {
            self.start_of(id)
                .is_some_and(|it| it.name.as_deref() == Some(typed))
        }) {
            Some(id) => Ok(Some(id)),
            None => run_id::by_prefix(typed, ids()),
        }
    }

    /// Whether the run had a job, and started in `project`.
    pub fn is_of_project(&self, id: &RunId, project: &Path) -> bool {
        self.start_of(id).is_some_and(|started| {
            started.attached_to.is_none()
                && started.project.as_deref() == Some(&project.to_string_lossy())
        })
    }

    /// The last run, with a job or attached, that started in `project`.
    pub fn last_in(&self, project: &Path) -> Result<Option<RunId>> {
        let is_in = |id: &RunId| {
            match self.start_of(id) {
                Some(started) => started.project,
                None => self.read(id).ok().and_then(|receipt| receipt.run.project),
            }
            // The first release did not record it.
            .is_none_or(|recorded| recorded == project.to_string_lossy())
        };
        Ok(self.ids()?.find(is_in))
    }

    pub fn open_events(&self, id: &RunId) -> Result<File> {
        let path = self.path(id, RunFile::Events);
        open(&path).with_context(|| cannot_read(&path))
    }

    /// The run's first event.
    fn start_of(&self, id: &RunId) -> Option<Started> {
        let file = BufReader::new(open(&self.path(id, RunFile::Events)).ok()?);
        let mut events = serde_json::Deserializer::from_reader(file).into_iter::<Event>();
        match events.next()?.ok()?.body {
            Body::Started(started) => Some(started),
            _ => None,
        }
    }

    /// The runs that have a record, newest first.
    pub fn ids(&self) -> Result<impl Iterator<Item = RunId>> {
        let runs = match self.list() {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            runs => runs.with_context(|| format!("cannot list {}", shown(&self.directory)))?,
        };
        Ok(runs
            .into_iter()
            .map(|(id, _)| id)
            .filter(|id| self.has_record(id)))
    }

    /// Every run with the time of its start, newest first. Reads only the names of the files.
    pub(super) fn list(&self) -> io::Result<Vec<(RunId, Timestamp)>> {
        let mut runs = BTreeSet::new();
        for entry in fs::read_dir(&self.directory)? {
            runs.extend(run_of(&entry?.file_name()));
        }
        Ok(runs.into_iter().rev().collect())
    }

    /// A run that is still setting up, or was killed then, has only empty files.
    pub(super) fn has_record(&self, id: &RunId) -> bool {
        RECORD_FILES.into_iter().any(|file| {
            let metadata = self.path(id, file).metadata();
            metadata.is_ok_and(|metadata| metadata.is_file() && metadata.len() > 0)
        })
    }

    pub fn is_live(&self, id: &RunId) -> bool {
        open(&self.path(id, RunFile::Events))
            .is_ok_and(|events| matches!(events.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    /// False for a run that has no events here.
    pub fn has_ended_or_died(&self, id: &RunId) -> bool {
        self.path(id, RunFile::Events).exists() && !self.is_live(id)
    }

    pub fn was_discarded(&self, id: &RunId) -> bool {
        self.path(id, RunFile::DiscardedMark).exists()
    }

    /// A full disk must not keep the user from discarding, so a failure is ignored.
    pub fn mark_discarded(&self, id: &RunId) {
        let _ = owner::create_new(&self.path(id, RunFile::DiscardedMark));
    }

    pub fn read(&self, id: &RunId) -> Result<Receipt> {
        let mut latest = Latest::new(1);
        let mut keep = |found| latest.add(found);
        let mut reader = Reader::new(ReadFor::Show, &mut keep);
        let read = self.read_into(id, &mut reader);
        reader.finish();
        match latest.finish() {
            Ok(runs) => Ok(runs.last),
            Err(no_run) => {
                read?;
                Err(no_run.context(cannot_read(&self.path(id, RunFile::Events))))
            }
        }
    }

    /// Gives `reader` the run's receipt and, unless that is all that it needs, the events. They are
    /// more up to date than the receipt of an unfinished run. Fails only if neither can be read.
    pub(super) fn read_into(&self, id: &RunId, reader: &mut Reader) -> Result<()> {
        let receipt = read_file(&self.path(id, RunFile::Receipt), reader);
        read_file(&self.path(id, RunFile::Events), reader).or(receipt)
    }

    pub(super) fn remove(&self, id: &RunId) {
        for file in RunFile::ALL {
            let _ = fs::remove_file(self.path(id, file));
        }
    }

    pub(super) fn path(&self, id: &RunId, file: RunFile) -> PathBuf {
        file.path(&self.directory, id)
    }
}

/// The run whose receipt or events a store keeps under this name, and the time of its start.
fn run_of(file_name: &OsStr) -> Option<(RunId, Timestamp)> {
    let (id, extension) = file_name.to_str()?.split_once('.')?;
    let is_record = RECORD_FILES
        .iter()
        .any(|file| file.extension() == extension);
    let id = id.parse().ok()?;
    let started = run_id::time_of(&id)?;
    is_record.then_some((id, started))
}

/// Whether this is a store's file that its run has made, and has not begun to write. The run is still
/// setting up, or was killed before its job started.
pub(super) fn is_unwritten(path: &Path) -> bool {
    path.file_name().and_then(run_of).is_some()
        && path.metadata().is_ok_and(|metadata| metadata.len() == 0)
}

fn read_file(path: &Path, reader: &mut Reader) -> Result<()> {
    let file = open(path).with_context(|| cannot_read(path))?;
    reader
        .read(BufReader::new(file))
        .with_context(|| cannot_read(path))
}

pub(super) fn cannot_read(path: &Path) -> String {
    format!("cannot read {}", shown(path))
}

/// Follows no symlink, and waits for no FIFO.
pub(super) fn open(path: &Path) -> io::Result<File> {
    OpenOptions::new()
        .read(true)
        .custom_flags(libc::O_NONBLOCK | libc::O_NOFOLLOW)
        .open(path)
}
