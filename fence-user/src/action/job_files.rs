//! Where the guard keeps the record of a job. The job can read it, and only root can write it.

use std::path::PathBuf;

pub(super) struct JobFiles {
    pub directory: PathBuf,
}

impl JobFiles {
    /// The files of the job whose steps the process `runner` starts.
    pub fn of(runner: u32) -> Self {
        Self {
            directory: format!("/run/fence-job-{runner}").into(),
        }
    }

    pub fn receipt(&self) -> PathBuf {
        self.directory.join("receipt.json")
    }

    pub fn events(&self) -> PathBuf {
        self.directory.join("events.jsonl")
    }

    /// The standard error of the guard and its supervisor.
    pub fn log(&self) -> PathBuf {
        self.directory.join("log")
    }
}
