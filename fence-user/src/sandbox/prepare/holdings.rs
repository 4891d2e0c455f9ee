//! Makes the run's store, and copies the protected paths into it.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use fence_core::warning::Warning;
use fence_wire::RunId;

use crate::held::{About, Held, Mode, Recorder};
use crate::sandbox::plan::FilePlan;
use crate::sandbox::plan::holdings::{self, Holding};

/// `None` if the run needs no store, or there is no place for one. Protected paths are then read-only.
pub fn make_store(plan: &mut FilePlan, run: &RunId) -> Option<Held> {
    let has_own_home = plan.inputs.loaded.policy.files().mode.is_for_project_work()
        && plan.private.store.is_some();
    if !plan.watch.needs_store() && !plan.repositories.need_store() && !has_own_home {
        return None;
    }
    let state = plan.inputs.context.state_dir()?;
    let about = About::new(&plan.inputs.loaded.project, Mode::Workspace);
    let made = Held::create(&state, run, about).inspect_err(|error| {
        let line = format!("protected paths are only read-only in this run: {error:#}");
        plan.warnings.push(Warning::Notice(line));
    });
    made.ok()
}

/// Copies protected paths into one store.
pub struct Filler<'a> {
    held: &'a Held,
    recorder: Recorder<'a>,
}

impl<'a> Filler<'a> {
    pub fn new(held: &'a Held) -> Self {
        let recorder = held.recorder();
        Self { held, recorder }
    }

    /// Returns where the copy is. `None` if it could not be made, as on a full disk.
    pub fn copy(&mut self, holding: &Holding) -> Option<PathBuf> {
        let path = holding.path;
        let copied = self.recorder.hold(path, &|inner| {
            holdings::is_left_out(path, inner, holding.left_out)
        });
        let mut inside = crate::os::path_map::paths_below(holding.left_out, path);
        let made = copied.and_then(|()| inside.try_for_each(|inner| self.make_mount_point(inner)));
        if made.is_err() {
            // Ignore an error: the base says that whatever is there is no change.
            let _ = self.held.files().remove(path);
            self.recorder.record(path, crate::held::Record::Absent);
            self.recorder.record(path, crate::held::Record::Excluded);
        }
        made.ok().map(|()| self.held.path_of(path))
    }

    /// What is left out of a copy has a mount of its own, which needs a place.
    fn make_mount_point(&self, path: &Path) -> io::Result<()> {
        let (Ok(file), Ok((directory, name))) =
            (path.symlink_metadata(), self.held.files().around(path))
        else {
            return Ok(());
        };
        let place =
            fence_sys::fd::proc_link(std::os::fd::AsRawFd::as_raw_fd(&directory)).join(name);
        if file.is_dir() {
            fs::create_dir(place)
        } else {
            File::create_new(place).map(drop)
        }
    }

    pub fn finish(self) -> io::Result<()> {
        self.recorder.finish()
    }
}
