//! Notices when the targets of `fence attach` disappear.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use fence_sys::cgroup;

use super::selection::Selected;
use super::words::list;

pub struct Remaining {
    /// The cgroup that has the programs.
    top: PathBuf,
    /// A cgroup that is made again under the same name has another id, and none of the programs.
    top_id: Option<u64>,
    targets: Vec<PathBuf>,
    transient: Vec<PathBuf>,
}

impl Remaining {
    pub fn of(
        Selected {
            coverage,
            transient,
        }: &Selected,
    ) -> Self {
        Self {
            top: coverage.cgroup.clone(),
            top_id: cgroup::id(&coverage.cgroup),
            targets: coverage.targets().into(),
            transient: transient.clone(),
        }
    }

    /// The targets that have disappeared since the last call. Fails if none is left.
    pub fn check(&mut self) -> Result<Vec<PathBuf>> {
        let is_attached = cgroup::id(&self.top) == self.top_id;
        let is_gone =
            |it: &mut PathBuf| !is_attached || self.transient.contains(it) && !it.exists();
        let gone = Vec::from_iter(self.targets.extract_if(.., is_gone));
        ensure!(
            !self.targets.is_empty(),
            "the cgroup {} has disappeared. If its service was restarted, it is no longer fenced: attach again, with --unit to cover restarts",
            list(&gone)
        );
        Ok(gone)
    }
}
