//! Creates a run's two files in the store of runs.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use fence_core::receipt::{RunFile, runs_directory};
use fence_wire::RunId;

use crate::os::owner;

pub(super) struct StoredFiles {
    pub runs: PathBuf,
    id: RunId,
    pub receipt: File,
    /// Locked during the run, so that pruning does not remove it.
    pub events: File,
}

impl StoredFiles {
    pub fn create(state_dir: &Path, id: &RunId) -> io::Result<Self> {
        let runs = runs_directory(state_dir);
        owner::create_dir_all(&runs)?;
        let events_path = RunFile::Events.path(&runs, id);
        let events = owner::create_new(&events_path)?;
        // Ignore errors: on a filesystem without locks, only the protection from pruning is lost.
        let _ = events.try_lock();
        match owner::create_new(&RunFile::Receipt.path(&runs, id)) {
            Ok(receipt) => Ok(Self {
                runs,
                id: id.clone(),
                receipt,
                events,
            }),
            Err(error) => {
                let _ = fs::remove_file(events_path);
                Err(error)
            }
        }
    }

    pub fn path(&self, file: RunFile) -> PathBuf {
        file.path(&self.runs, &self.id)
    }

    /// Removes the files of a run that never began.
    pub fn remove(&self) {
        for file in [RunFile::Receipt, RunFile::Events] {
            let _ = fs::remove_file(self.path(file));
        }
    }
}
