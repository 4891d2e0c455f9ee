//! The names of the files in the store of runs, such as `<state>/runs/<id>.json`.
//!
//! A run writes its own files there. Listing, reading and pruning them is up to `fence`'s `report`.

use std::fmt::Display;
use std::path::{Path, PathBuf};

/// The directory of the store, in fence's state directory.
pub fn runs_directory(state_dir: &Path) -> PathBuf {
    state_dir.join("runs")
}

/// The files that one run can have.
#[derive(Clone, Copy, PartialEq)]
pub enum RunFile {
    /// The next receipt, until it is renamed over the last.
    Draft,
    /// An empty file that says that the run had a denial, so that pruning need not read it again.
    DeniedMark,
    /// The same for a run that reached a host.
    ReachedMark,
    /// An empty file that says that the run's held changes were discarded.
    DiscardedMark,
    Receipt,
    /// Locked while the run goes on.
    Events,
}

impl RunFile {
    pub const ALL: [Self; 6] = [
        Self::Draft,
        Self::DeniedMark,
        Self::ReachedMark,
        Self::DiscardedMark,
        Self::Receipt,
        Self::Events,
    ];

    pub fn path(self, runs: &Path, id: impl Display) -> PathBuf {
        runs.join(format!("{id}.{}", self.extension()))
    }

    pub fn extension(self) -> &'static str {
        match self {
            Self::Draft => "draft",
            Self::DeniedMark => "denied",
            Self::ReachedMark => "reached",
            Self::DiscardedMark => "discarded",
            Self::Receipt => "json",
            Self::Events => "jsonl",
        }
    }
}
