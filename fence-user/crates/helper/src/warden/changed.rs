//! Notes which directories change, so that the search at the end of a run can skip the others.

use std::path::Path;

use fence_wire::warden::Changed;

/// The most bytes of paths that are noted.
const MAX_BYTES: usize = 256 << 10;

#[derive(Default)]
pub struct ChangeLog {
    changed: Changed,
    bytes: usize,
}

impl ChangeLog {
    /// `path` was made, removed or renamed. For a directory, a change of its mode counts too.
    pub fn note(&mut self, path: &Path, is_directory: bool) {
        let Changed { directories, trees } = &mut self.changed;
        let is_covered = || path.ancestors().any(|it| trees.contains(it.as_os_str()));
        if self.bytes > MAX_BYTES || is_covered() {
            return;
        }
        let is_new = if is_directory {
            trees.insert(path.into())
        } else {
            directories.insert(path.parent().unwrap_or(path).into())
        };
        if is_new {
            self.bytes += path.as_os_str().len();
        }
    }

    /// `None` if too much has changed.
    pub fn take(&mut self) -> Option<Changed> {
        (self.bytes <= MAX_BYTES).then(|| std::mem::take(&mut self.changed))
    }
}
