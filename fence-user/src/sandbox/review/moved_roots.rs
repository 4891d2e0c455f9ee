//! Notices that a writable directory was renamed from outside during a run. The job could still write to
//! it, and the search at the end looks only at its old path.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::PathBuf;

use fence_core::receipt::limits::{self, Unsearched};
use fence_core::warning::Warning;
use fence_sys::fd::current_path;

use super::quarantine::ChangedPaths;

/// Each directory that is searched, held open, with its real path at the start.
pub(super) struct Roots(Vec<(File, PathBuf)>);

impl Roots {
    pub fn open(paths: &[PathBuf]) -> Self {
        let mut options = File::options();
        options
            .read(true)
            .custom_flags(libc::O_PATH | libc::O_DIRECTORY);
        let mut roots = Vec::new();
        for directory in paths.iter().flat_map(|path| options.open(path)) {
            if let Ok(path) = current_path(directory.as_raw_fd()) {
                roots.push((directory, path));
            }
        }
        Self(roots)
    }

    pub fn flag_moved(&self, changed: &mut ChangedPaths) {
        for (file, before) in &self.0 {
            let is_there = file.metadata().is_ok_and(|it| it.nlink() > 0);
            if is_there
                && let Ok(now) = current_path(file.as_raw_fd())
                && now != *before
            {
                let limit = limits::search_unfinished(Unsearched::Moved {
                    from: before,
                    to: &now,
                });
                changed.warnings.push(Warning::Problem(limit.text.clone()));
                changed.warnings.push(Warning::Limit(limit));
            }
        }
    }
}
