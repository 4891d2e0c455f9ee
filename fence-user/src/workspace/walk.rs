//! A bounded walk through directories, nearest first, that follows no symlink.

use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};
use std::fs::{self, FileType};
use std::io::{self, ErrorKind};
use std::os::unix::fs::DirEntryExt;
use std::path::{Path, PathBuf};

use crate::os::resolved_path::can_change;

/// The kernel's own trees, which a walk from `/` leaves out.
const NOT_FILES: [&str; 3] = ["/dev", "/proc", "/sys"];
/// Opening a directory takes about as long as listing this many names.
const DIRECTORY_COST: usize = 10;

pub struct Entry {
    pub name: OsString,
    pub kind: FileType,
    pub inode: u64,
}

/// When to go into a directory.
pub enum Turn {
    First,
    InOrder,
    Last,
    Never,
}

pub struct Walk {
    queue: VecDeque<PathBuf>,
    last: VecDeque<PathBuf>,
    /// How many more names may be listed.
    budget: usize,
    /// Whether a directory was left out.
    pub cut_short: bool,
    /// Directories that cannot be listed now, but that the user could unlock.
    pub locked: Vec<PathBuf>,
}

impl Walk {
    pub fn new(root: &Path, budget: usize) -> Self {
        Self {
            queue: [root.into()].into(),
            last: VecDeque::new(),
            budget,
            cut_short: false,
            locked: Vec::new(),
        }
    }

    /// The next directory and what is in it. The walk goes deeper only through [`Walk::descend`].
    pub fn next_directory(&mut self) -> Option<(PathBuf, Vec<Entry>)> {
        while let Some(directory) = self.queue.pop_front().or_else(|| self.last.pop_front()) {
            if self.budget == 0 {
                self.cut_short = true;
                break;
            }
            match list(&directory, self.budget) {
                Ok(entries) => {
                    self.cut_short |= entries.len() == self.budget;
                    self.budget = self.budget.saturating_sub(entries.len() + DIRECTORY_COST);
                    return Some((directory, entries));
                }
                Err(error) => match error.kind() {
                    ErrorKind::NotFound | ErrorKind::NotADirectory => {}
                    ErrorKind::PermissionDenied if can_change(&directory) => {
                        self.locked.push(directory)
                    }
                    ErrorKind::PermissionDenied => {}
                    _ => self.cut_short = true,
                },
            }
        }
        None
    }

    pub fn descend(&mut self, directory: &Path, entries: &[Entry], turn: impl Fn(&OsStr) -> Turn) {
        for entry in entries.iter().filter(|entry| entry.kind.is_dir()) {
            let path = directory.join(&entry.name);
            match turn(&entry.name) {
                _ if NOT_FILES.iter().any(|tree| path.as_os_str() == *tree) => {}
                Turn::First => self.queue.push_front(path),
                Turn::InOrder => self.queue.push_back(path),
                Turn::Last => self.last.push_back(path),
                Turn::Never => {}
            }
        }
    }

    /// Calls `visit` with each directory and each entry in it.
    pub fn each(&mut self, mut visit: impl FnMut(&Path, &Entry)) {
        while let Some((directory, entries)) = self.next_directory() {
            entries.iter().for_each(|entry| visit(&directory, entry));
            self.descend(&directory, &entries, |_| Turn::InOrder);
        }
    }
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
    fn a_walk_that_runs_out_has_seen_the_nearest_directories_and_says_so() {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir_all(root.path().join("a/deep/deeper")).unwrap();
        fs::create_dir_all(root.path().join("b/near")).unwrap();
        let walk = |budget| {
            let (mut walk, mut names) = (Walk::new(root.path(), budget), Vec::new());
            walk.each(|_, entry| names.push(entry.name.to_string_lossy().into_owned()));
            names.sort();
            (names.join(" "), walk.cut_short)
        };
        assert_eq!(walk(3 * DIRECTORY_COST), ("a b deep near".into(), true));
        assert_eq!(walk(1000), ("a b deep deeper near".into(), false));
    }
}
