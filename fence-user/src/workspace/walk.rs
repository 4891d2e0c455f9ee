//! A bounded walk through folders, nearest first, that follows no symlink.

use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};
use std::fs::{self, FileType};
use std::io::{self, ErrorKind};
use std::os::unix::fs::DirEntryExt;
use std::path::{Path, PathBuf};

use crate::os::resolved_path::can_change;

/// The kernel's own trees, which a walk from `/` leaves out.
const NOT_FILES: [&str; 3] = ["/dev", "/proc", "/sys"];
/// Opening a folder takes about as long as listing this many names.
const FOLDER_COST: usize = 10;

pub struct Entry {
    pub name: OsString,
    pub kind: FileType,
    pub inode: u64,
}

/// When to go into a folder.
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
    /// Whether a folder was left out.
    pub cut_short: bool,
    /// Folders that cannot be listed now, but that the user could unlock.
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

    /// The next folder and what is in it. The walk goes deeper only through [`Walk::descend`].
    pub fn next_folder(&mut self) -> Option<(PathBuf, Vec<Entry>)> {
        while let Some(folder) = self.queue.pop_front().or_else(|| self.last.pop_front()) {
            if self.budget == 0 {
                self.cut_short = true;
                break;
            }
            match list(&folder, self.budget) {
                Ok(entries) => {
                    self.cut_short |= entries.len() == self.budget;
                    self.budget = self.budget.saturating_sub(entries.len() + FOLDER_COST);
                    return Some((folder, entries));
                }
                Err(error) => match error.kind() {
                    ErrorKind::NotFound | ErrorKind::NotADirectory => {}
                    ErrorKind::PermissionDenied if can_change(&folder) => self.locked.push(folder),
                    ErrorKind::PermissionDenied => {}
                    _ => self.cut_short = true,
                },
            }
        }
        None
    }

    pub fn descend(&mut self, folder: &Path, entries: &[Entry], turn: impl Fn(&OsStr) -> Turn) {
        for entry in entries.iter().filter(|entry| entry.kind.is_dir()) {
            let path = folder.join(&entry.name);
            match turn(&entry.name) {
                _ if NOT_FILES.iter().any(|tree| path.as_os_str() == *tree) => {}
                Turn::First => self.queue.push_front(path),
                Turn::InOrder => self.queue.push_back(path),
                Turn::Last => self.last.push_back(path),
                Turn::Never => {}
            }
        }
    }

    /// Calls `visit` with each folder and each entry in it.
    pub fn each(&mut self, mut visit: impl FnMut(&Path, &Entry)) {
        while let Some((folder, entries)) = self.next_folder() {
            entries.iter().for_each(|entry| visit(&folder, entry));
            self.descend(&folder, &entries, |_| Turn::InOrder);
        }
    }
}

fn list(folder: &Path, most: usize) -> io::Result<Vec<Entry>> {
    let entry = |entry: io::Result<fs::DirEntry>| {
        let entry = entry?;
        Ok(Entry {
            name: entry.file_name(),
            kind: entry.file_type()?,
            inode: entry.ino(),
        })
    };
    // The dot makes it fail for a folder that can be listed but not entered.
    fs::read_dir(folder.join("."))?
        .take(most)
        .map(entry)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_walk_that_runs_out_has_seen_the_nearest_folders_and_says_so() {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir_all(root.path().join("a/deep/deeper")).unwrap();
        fs::create_dir_all(root.path().join("b/near")).unwrap();
        let walk = |budget| {
            let (mut walk, mut names) = (Walk::new(root.path(), budget), Vec::new());
            walk.each(|_, entry| names.push(entry.name.to_string_lossy().into_owned()));
            names.sort();
            (names.join(" "), walk.cut_short)
        };
        assert_eq!(walk(3 * FOLDER_COST), ("a b deep near".into(), true));
        assert_eq!(walk(1000), ("a b deep deeper near".into(), false));
    }
}
