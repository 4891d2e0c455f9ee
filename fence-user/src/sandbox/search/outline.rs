//! What a copy must know of a project's directories, also of those deep in one that git ignores.

use std::collections::{BTreeSet, HashSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use fence_core::policy::Context;

use super::tree::{self, IndexStore, Links, Marks, Scan};

pub struct Outline<'a> {
    root: &'a Path,
    scan: Scan,
}

impl<'a> Outline<'a> {
    /// Keeps the index of `root` for the next time.
    pub fn of(root: &'a Path, context: &Context) -> Self {
        let state = context.state_dir();
        let store = state.map(|state| IndexStore::new(&state, root, Links::Ignored));
        let saved = store.as_ref().map(IndexStore::load).unwrap_or_default();
        let mut scan = saved.refresh(root, Links::Ignored);
        if let Some(store) = store {
            store.save(&mut scan);
        }
        Self { root, scan }
    }

    /// The directories below the root that have a `.git`.
    pub fn working_trees(&self) -> Vec<PathBuf> {
        self.marked(Marks::has_dot_git)
    }

    pub fn bare_repositories(&self) -> Vec<PathBuf> {
        self.marked(Marks::is_git_dir)
    }

    /// The inode of each of `tops`, and of each directory in them.
    pub fn inodes_in(&self, tops: &[PathBuf]) -> BTreeSet<u64> {
        let tops = tops.iter().flat_map(|top| top.strip_prefix(self.root));
        let tops = HashSet::<&Path>::from_iter(tops);
        let mut inodes = BTreeSet::new();
        for (inside, known) in self.scan.index.directories() {
            if inside.ancestors().any(|above| tops.contains(above)) {
                let look = || Some(self.root.join(inside).symlink_metadata().ok()?.ino());
                inodes.extend(known.or_else(look));
            }
        }
        inodes
    }

    /// Leaves out what is in a `.git`.
    fn marked(&self, is_wanted: fn(Marks) -> bool) -> Vec<PathBuf> {
        let mut found = Vec::new();
        for (inside, marks) in self.scan.index.marked() {
            let path = tree::joined(self.root, inside);
            if is_wanted(marks) && path != self.root && inside.iter().all(|it| it != ".git") {
                found.push(path);
            }
        }
        found
    }
}
