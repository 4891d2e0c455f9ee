//! A breadth-first directory walk that does not follow symlinks.

use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};
use std::fs::{self, FileType};
use std::io::{self, ErrorKind};
use std::os::unix::fs::DirEntryExt;
use std::path::{Path, PathBuf};

use crate::os::resolved_path::can_change;

/// Kernel filesystems, which a walk from `/` skips.
const KERNEL_FILESYSTEMS: [&str; 3] = ["/dev", "/proc", "/sys"];
/// Opening a directory takes about as long as listing this many entries.
pub const DIRECTORY_COST: usize = 10;

pub struct Entry {
    pub name: OsString,
    pub kind: FileType,
    pub inode: u64,
}

pub struct Walk {
    queue: VecDeque<PathBuf>,
    /// How many more entries may be listed.
    budget: usize,
    /// Whether the walk is incomplete, because the budget ran out or a listing failed.
    pub incomplete: bool,
    /// Directories that cannot be listed now, but whose permissions the user could change.
    pub locked: Vec<PathBuf>,
}

impl Walk {
    pub fn whole(root: &Path) -> Self {
        Self::new(root, usize::MAX)
    }

    /// A walk that lists at most `budget` entries.
    pub fn new(root: &Path, budget: usize) -> Self {
        Self {
            queue: [root.into()].into(),
            budget,
            incomplete: false,
            locked: Vec::new(),
        }
    }

    /// The next directory and what is in it. The walk goes deeper only through [`Walk::descend`].
    pub fn next_directory(&mut self) -> Option<(PathBuf, Vec<Entry>)> {
        while let Some(directory) = self.queue.pop_front() {
            if self.budget == 0 {
                self.incomplete = true;
                break;
            }
            match list(&directory, self.budget) {
                Ok(entries) => {
                    self.incomplete |= entries.len() == self.budget;
                    self.budget = self.budget.saturating_sub(entries.len() + DIRECTORY_COST);
                    return Some((directory, entries));
                }
                Err(error) => match error.kind() {
                    ErrorKind::NotFound | ErrorKind::NotADirectory => {}
                    ErrorKind::PermissionDenied if can_change(&directory) => {
                        self.locked.push(directory)
                    }
                    ErrorKind::PermissionDenied => {}
                    _ => self.incomplete = true,
                },
            }
        }
        None
    }

    /// Goes on into each subdirectory whose name `is_wanted`.
    pub fn descend(
        &mut self,
        directory: &Path,
        entries: &[Entry],
        is_wanted: impl Fn(&OsStr) -> bool,
    ) {
        let wanted = entries
            .iter()
            .filter(|entry| entry.kind.is_dir() && is_wanted(&entry.name));
        let paths = wanted.map(|entry| directory.join(&entry.name));
        self.queue
            .extend(paths.filter(|path| !is_kernel_filesystem(path)));
    }

    /// Calls `visit` with each directory and each entry in it.
    pub fn each(&mut self, mut visit: impl FnMut(&Path, &Entry)) {
        while let Some((directory, entries)) = self.next_directory() {
            for entry in &entries {
                visit(&directory, entry);
            }
            self.descend(&directory, &entries, |_| true);
        }
    }
}

pub fn is_kernel_filesystem(path: &Path) -> bool {
    KERNEL_FILESYSTEMS
        .iter()
        .any(|tree| path.as_os_str() == *tree)
}

fn list(directory: &Path, most: usize) -> io::Result<Vec<Entry>> {
    let entry = |entry: io::Result<fs::DirEntry>| {
        let entry = entry?;
        Ok(Entry {
            name: entry.file_name(),
            kind: entry.file_type()?,
            inode: entry.ino(),
        })
    };
    // The dot makes it fail for a directory that can be listed but not entered.
    fs::read_dir(directory.join("."))?
        .take(most)
        .map(entry)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_walk_over_budget_visits_the_nearest_directories_and_is_incomplete() {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir_all(root.path().join("a/deep/deeper")).unwrap();
        fs::create_dir_all(root.path().join("b/near")).unwrap();
        let walk = |budget| {
            let mut walk = Walk::new(root.path(), budget);
            let mut names = Vec::new();
            walk.each(|_, entry| names.push(entry.name.to_string_lossy().into_owned()));
            names.sort();
            (names.join(" "), walk.incomplete)
        };
        assert_eq!(walk(3 * DIRECTORY_COST), ("a b deep near".into(), true));
        assert_eq!(walk(1000), ("a b deep deeper near".into(), false));
    }
}
