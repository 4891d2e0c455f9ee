//! A git index in memory, with the marks that make git take a hidden file as unchanged.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::time::SystemTime;

use anyhow::{Result, anyhow, ensure};
use gix_index::Entry;
use gix_index::entry::Flags;

use crate::git::read_index;

/// In a sparse checkout git clears skip-worktree for a file that is present, and the other remains.
const MARKS: Flags = Flags::SKIP_WORKTREE.union(Flags::ASSUME_VALID);
/// The flags that say something about the user's work.
const STATE: Flags = MARKS.union(Flags::STAGE_MASK).union(Flags::INTENT_TO_ADD);

/// Paths as the index has them.
pub type Paths = BTreeSet<Vec<u8>>;

pub struct Index {
    file: gix_index::File,
    /// git rereads each file that is as new as the index. So a copy must keep this time, or it would
    /// hide an edit that was made in the same instant as the last `git add`.
    pub modified: SystemTime,
}

/// A hidden file of the repository that has a merge conflict.
pub fn conflict_among(
    git_dir: &Path,
    is_hidden: impl Fn(&[u8]) -> bool,
) -> Result<Option<Vec<u8>>> {
    let path = git_dir.join("index");
    if !path.exists() {
        return Ok(None);
    }
    let Index { file, .. } = Index::read(&path)?;
    let conflicts = file.entries().iter().filter(|it| it.stage_raw() != 0);
    let mut paths = conflicts.map(|entry| entry.path(&file));
    Ok(paths.find(|path| is_hidden(path)).map(|path| path.to_vec()))
}

impl Index {
    pub fn read(path: &Path) -> Result<Self> {
        let metadata = path.symlink_metadata()?;
        ensure!(metadata.is_file(), "the index is not a regular file");
        Ok(Self {
            file: read_index(path)?,
            modified: metadata.modified()?,
        })
    }

    /// For an index outside `git_dir`, where git keeps the shared part if it splits one.
    pub fn read_elsewhere(path: &Path, git_dir: &Path) -> Result<Self> {
        Self::read(path).or_else(|error| {
            let metadata = path.symlink_metadata()?;
            ensure!(metadata.is_file(), error);
            let together = tempfile::tempdir()?;
            for entry in fs::read_dir(git_dir)?.flatten() {
                let name = entry.file_name();
                if name.as_encoded_bytes().starts_with(b"sharedindex.")
                    && entry.file_type()?.is_file()
                {
                    symlink(entry.path(), together.path().join(name))?;
                }
            }
            let copy = together.path().join("index");
            fs::copy(path, &copy)?;
            Ok(Self {
                file: read_index(&copy)?,
                modified: metadata.modified()?,
            })
        })
    }

    pub fn bytes(&self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        let written = self.file.write_to(&mut bytes, Default::default());
        written.map_err(|error| anyhow!("cannot write the index: {error}"))?;
        Ok(bytes)
    }

    pub fn paths(&self, is_wanted: impl Fn(&[u8]) -> bool) -> Paths {
        let paths = self.file.entries().iter().map(|it| it.path(&self.file));
        let wanted = paths.filter(|path| is_wanted(path));
        wanted.map(|path| path.to_vec()).collect()
    }

    pub fn remove(&mut self, paths: &Paths) {
        if !paths.is_empty() {
            self.file
                .remove_entries(|_, path, _| paths.contains::<[u8]>(path));
            self.file.remove_tree();
        }
    }

    /// Returns whether any of `paths` lacked a mark.
    pub fn mark(&mut self, paths: &Paths) -> bool {
        self.set_marks(paths, |_| MARKS)
    }

    /// Gives each of `paths` the marks that it has in `other`.
    pub fn copy_marks(&mut self, paths: &Paths, other: &Self) {
        self.set_marks(paths, |path| {
            let entry = other.file.entry_by_path(path.into());
            entry.map_or(Flags::empty(), |it| it.flags & MARKS)
        });
    }

    fn set_marks(&mut self, paths: &Paths, marks_of: impl Fn(&[u8]) -> Flags) -> bool {
        let mut has_changed = false;
        for (entry, path) in self.file.entries_mut_with_paths() {
            if entry.stage_raw() == 0 && paths.contains::<[u8]>(path) {
                let mut flags = entry.flags.difference(MARKS) | marks_of(path);
                let is_extended = flags.intersects(Flags::SKIP_WORKTREE | Flags::INTENT_TO_ADD);
                flags.set(Flags::EXTENDED, is_extended);
                has_changed |= flags != entry.flags;
                entry.flags = flags;
            }
        }
        has_changed
    }

    /// Makes the changes from `before` to `after`, except to a path that has changed here too. Returns
    /// whether there were any.
    pub fn merge(&mut self, before: &Self, after: &Self) -> bool {
        let old = before.by_path();
        let new = after.by_path();
        let own = self.by_path();
        let mut taken = Paths::new();
        for path in old.keys().chain(new.keys()) {
            let [old, new, own] =
                [&old, &new, &own].map(|it| it.get(path).map_or(&[][..], |it| it));
            let is_refreshed = old
                .iter()
                .map(|it| it.stat)
                .ne(new.iter().map(|it| it.stat));
            if is_same(own, old) && (!is_same(old, new) || is_refreshed) {
                taken.insert(path.to_vec());
            }
        }
        self.file
            .remove_entries(|_, path, _| taken.contains::<[u8]>(path));
        for path in &taken {
            for entry in new.get(&path[..]).into_iter().flatten() {
                let Entry {
                    stat,
                    id,
                    flags,
                    mode,
                    ..
                } = **entry;
                self.file
                    .dangerously_push_entry(stat, id, flags, mode, path[..].into());
            }
        }
        self.file.sort_entries();
        self.file.remove_tree();
        !taken.is_empty()
    }

    /// Whether the two have the same entries, with the same times.
    pub fn equals(&self, other: &Self) -> bool {
        let own = self.file.entries();
        let others = other.file.entries();
        own.len() == others.len()
            && own.iter().zip(others).all(|(one, another)| {
                one.stat == another.stat
                    && is_same(&[one], &[another])
                    && one.path(&self.file) == another.path(&other.file)
            })
    }

    /// A path with a conflict has several entries.
    fn by_path(&self) -> BTreeMap<&[u8], Vec<&Entry>> {
        let mut entries = BTreeMap::<&[u8], Vec<_>>::new();
        for entry in self.file.entries() {
            let of_path = entries.entry(entry.path(&self.file)).or_default();
            of_path.push(entry);
        }
        entries
    }
}

fn is_same(some: &[&Entry], others: &[&Entry]) -> bool {
    let staged = |entry: &&Entry| (entry.id, entry.mode, entry.flags & STATE);
    some.iter().map(staged).eq(others.iter().map(staged))
}
