//! Which store a copy is in, and what becomes of it if the run does not start.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use fence_core::printable::shown;
use fence_wire::RunId;

use crate::held::{Held, Mode};

/// The copy that an ended run has left. No other command can change it while this exists.
pub struct Resumable {
    held: Held,
    _lock: File,
}

impl Resumable {
    pub fn open(state_dir: &Path, run: &RunId, project: &Path) -> Result<Self> {
        let Some(held) = Held::open(state_dir, run)?.filter(Held::is_filled) else {
            if let Some(later) = Held::all(state_dir).find(|it| it.about.resumes.contains(run)) {
                bail!(
                    "run {run} was resumed, and its copy is now that of run {0}: pass --resume {0}",
                    later.id
                );
            }
            bail!(
                "run {run} has left no copy: it changed nothing, or was applied or discarded; start a new one with --files copy"
            );
        };
        ensure!(
            held.about.mode == Mode::Copy,
            "run {run} did not work in a copy, so it cannot be resumed; `fence diff {run}` shows what it holds"
        );
        ensure!(
            held.about.project == project,
            "run {run} worked in a copy of {}: change to that directory to resume it",
            shown(&held.about.project)
        );
        let lock = held.lock()?;
        ensure!(
            !held.is_live(),
            "run {run} is still working in its copy: wait for it, or end it with `fence stop {run}`"
        );
        Ok(Self { held, _lock: lock })
    }

    pub fn hand_over(self, run: &RunId) -> Result<Held> {
        self.held.remove_temporary();
        Ok(self.held.hand_over(run)?)
    }
}

/// Unless it is told that the run has started, removes the run's new copy, or gives a resumed one back.
/// It must be dropped after the keeper has ended.
pub struct StartGuard(Option<(PathBuf, RunId)>);

impl StartGuard {
    pub fn new(state_dir: Option<PathBuf>, run: &RunId) -> Self {
        Self(state_dir.map(|it| (it, run.clone())))
    }

    pub fn started(mut self) {
        self.0 = None;
    }
}

impl Drop for StartGuard {
    fn drop(&mut self) {
        let Some((state_dir, run)) = &self.0 else {
            return;
        };
        let Ok(Some(held)) = Held::open(state_dir, run) else {
            return;
        };
        held.remove_temporary();
        // After an error the store is still whole, under the new run's id.
        let _ = if held.about.resumes.is_empty() {
            held.remove()
        } else {
            held.hand_back()
        };
    }
}
