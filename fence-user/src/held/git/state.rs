//! The files of a git directory that say where its refs point, what is staged and what is unfinished,
//! read into memory with no link followed.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::io::{self, ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use rustix::fs::{Mode, OFlags, openat};

use crate::held::tree::{Entry, Tree, is_no_directory};

pub const HEAD: &str = "HEAD";
pub const INDEX: &str = "index";
pub const PACKED_REFS: &str = "packed-refs";
pub const SHALLOW: &str = "shallow";
pub const STASH_LOG: &str = "logs/refs/stash";
pub const TABLES: &str = "reftable/tables.list";
pub const WORKTREES: &str = "worktrees";
/// How the name of the larger part of a split index starts.
const SHARED_INDEX: &[u8] = b"sharedindex.";
/// Between them, these identify an unfinished merge, rebase, cherry-pick or revert.
const OF_AN_OPERATION: [&str; 8] = [
    "CHERRY_PICK_HEAD",
    "MERGE_HEAD",
    "REVERT_HEAD",
    "rebase-apply/head-name",
    "rebase-apply/next",
    "rebase-merge/done",
    "rebase-merge/head-name",
    "sequencer/todo",
];
const BISECT: &str = "BISECT_START";
const MAX_BYTES: u64 = 1 << 30;

/// By path, relative to the directory that all worktrees share. A worktree is named by the path of its
/// own git directory, which is empty for the main one.
#[derive(Clone, Default, PartialEq)]
pub struct State(pub BTreeMap<PathBuf, Vec<u8>>);

struct Reader<'a> {
    tree: &'a Tree,
    common: &'a Path,
    state: State,
    budget: u64,
}

impl State {
    /// Empty if `common` is no directory.
    pub fn read(tree: &Tree, common: &Path) -> io::Result<Self> {
        let mut reader = Reader {
            tree,
            common,
            state: Self::default(),
            budget: MAX_BYTES,
        };
        // git packs a ref before it removes the loose one, so this order misses none.
        reader.loose_refs()?;
        for name in [PACKED_REFS, SHALLOW, STASH_LOG] {
            reader.file(name.as_ref())?;
        }
        // An index that is older than its HEAD would stage the last commit in reverse.
        reader.worktree(Path::new(""))?;
        for worktree in reader.list(WORKTREES.as_ref())? {
            reader.worktree(&worktree)?;
        }
        Ok(reader.state)
    }

    /// Whether a file at `path` is one that [`Self::read`] reads, or a table that is no longer in use.
    pub fn covers(path: &Path) -> bool {
        let mut names = path.iter();
        let is_linked = path.starts_with(WORKTREES) && names.nth(1).is_some();
        let own = names.as_path();
        let is_among = |names: &[&str]| names.iter().any(|name| own == Path::new(name));
        is_among(&[HEAD, INDEX, BISECT])
            || is_among(&OF_AN_OPERATION)
            || own.starts_with("reftable")
            || own.as_os_str().as_bytes().starts_with(SHARED_INDEX)
            || !is_linked
                && (own.starts_with("refs") || is_among(&[PACKED_REFS, SHALLOW, STASH_LOG]))
    }

    pub fn get(&self, path: impl AsRef<Path>) -> Option<&[u8]> {
        self.0.get(path.as_ref()).map(Vec::as_slice)
    }

    pub fn worktrees(&self) -> Vec<PathBuf> {
        let heads = self.0.keys().filter(|path| path.ends_with(HEAD));
        let parents = heads.filter_map(|path| path.parent());
        let is_worktree =
            |path: &&Path| [None, Some(Path::new(WORKTREES))].contains(&path.parent());
        parents.filter(is_worktree).map(PathBuf::from).collect()
    }

    /// Whether the two differ in nothing but their indexes.
    pub fn has_same_refs(&self, other: &Self) -> bool {
        let is_kept = |(path, _): &(&PathBuf, &Vec<u8>)| !is_of_an_index(path);
        let ours = self.0.iter().filter(is_kept);
        ours.eq(other.0.iter().filter(is_kept))
    }

    /// Empty if no merge or the like is unfinished in `worktree`.
    pub fn operation(&self, worktree: &Path) -> BTreeMap<&'static str, &[u8]> {
        let file = |name| Some((name, self.get(worktree.join(name))?));
        OF_AN_OPERATION.into_iter().filter_map(file).collect()
    }

    /// The branch that a rebase or a bisection in `worktree` will return to.
    pub fn branch_in_waiting(&self, worktree: &Path) -> Option<Vec<u8>> {
        let line = |name| Some(self.get(worktree.join(name))?.trim_ascii_end());
        let rebased = line("rebase-merge/head-name").or_else(|| line("rebase-apply/head-name"));
        let bisected = || Some([b"refs/heads/", line(BISECT)?].concat());
        rebased.map(Vec::from).or_else(bisected)
    }

    /// Writes the index of `worktree` into `directory`, or removes the one there if it has none.
    pub fn write_index(&self, worktree: &Path, directory: &Path) -> io::Result<()> {
        let _ = fs::remove_file(directory.join(INDEX));
        for (path, bytes) in &self.0 {
            if let Ok(name) = path.strip_prefix(worktree)
                && name.iter().count() == 1
                && is_of_an_index(name)
            {
                fs::write(directory.join(name), bytes)?;
            }
        }
        Ok(())
    }

    /// Writes each file below `common` in `tree`.
    pub fn write(&self, tree: &Tree, common: &Path) -> io::Result<()> {
        let mut files = self.0.iter();
        files.try_for_each(|(path, bytes)| write_file(tree, &common.join(path), bytes))
    }

    /// For each file, its path, its length and its content, with a NUL after the first two.
    pub fn encode(&self) -> Vec<u8> {
        let mut encoded = Vec::new();
        for (path, bytes) in &self.0 {
            encoded.extend(path.as_os_str().as_bytes());
            encoded.extend(format!("\0{}\0", bytes.len()).as_bytes());
            encoded.extend(bytes);
        }
        encoded
    }

    pub fn decode(mut encoded: &[u8]) -> Option<Self> {
        let mut state = Self::default();
        while !encoded.is_empty() {
            let (path, rest) = encoded.split_once_str("\0")?;
            let (len, rest) = rest.split_once_str("\0")?;
            let (bytes, rest) = rest.split_at_checked(len.to_str().ok()?.parse().ok()?)?;
            state.0.insert(OsStr::from_bytes(path).into(), bytes.into());
            encoded = rest;
        }
        Some(state)
    }
}

impl Reader<'_> {
    fn worktree(&mut self, worktree: &Path) -> io::Result<()> {
        self.tables(worktree)?;
        for name in [HEAD, INDEX, BISECT].iter().chain(&OF_AN_OPERATION) {
            self.file(&worktree.join(name))?;
        }
        for path in self.list(worktree)? {
            if is_of_an_index(&path) && !path.ends_with(INDEX) {
                self.file(&path)?;
            }
        }
        Ok(())
    }

    /// git merges tables as it goes. If one has gone, the list has been replaced.
    fn tables(&mut self, worktree: &Path) -> io::Result<()> {
        let list = worktree.join(TABLES);
        let mut last = None;
        while self.file(&list)? && self.state.0.get(&list) != last.as_ref() {
            let names = self.state.0[&list].clone();
            let mut is_whole = true;
            for name in names.lines().filter(|name| !name.contains(&b'/')) {
                is_whole &= self.file(&list.with_file_name(OsStr::from_bytes(name)))?;
            }
            if is_whole {
                break;
            }
            last = Some(names);
        }
        Ok(())
    }

    fn loose_refs(&mut self) -> io::Result<()> {
        let mut ahead = self.list("refs".as_ref())?;
        while let Some(path) = ahead.pop() {
            if !is_lock(&path) && !self.file(&path)? {
                ahead.extend(self.list(&path)?);
            }
        }
        Ok(())
    }

    /// Returns whether a regular file was there.
    fn file(&mut self, path: &Path) -> io::Result<bool> {
        let full = self.common.join(path);
        if full.file_name().is_none() || !matches!(self.tree.entry(&full)?, Entry::File { .. }) {
            return Ok(false);
        }
        let bytes = match self.tree.content(&full) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(false),
            content => content?.bytes(self.budget)?,
        };
        self.budget -= bytes.len() as u64;
        self.state.0.insert(path.into(), bytes);
        Ok(true)
    }

    fn list(&self, directory: &Path) -> io::Result<Vec<PathBuf>> {
        paths_in(self.tree, self.common, directory)
    }
}

/// What is in `root/directory`, relative to `root`. Nothing, if that is no directory.
pub fn paths_in(tree: &Tree, root: &Path, directory: &Path) -> io::Result<Vec<PathBuf>> {
    match tree.list(&root.join(directory)) {
        Err(error) if is_no_directory(&error) => Ok(Vec::new()),
        names => Ok(names?.iter().map(|name| directory.join(name)).collect()),
    }
}

/// Puts a new file in place of whatever file or link is at `path`.
pub fn write_file(tree: &Tree, path: &Path, bytes: &[u8]) -> io::Result<()> {
    create_file(tree, path, 0o666)?.write_all(bytes)
}

pub fn create_file(tree: &Tree, path: &Path, mode: u32) -> io::Result<fs::File> {
    let parts = path.parent().zip(path.file_name());
    let (parent, name) = parts.ok_or(ErrorKind::InvalidInput)?;
    let directory = tree.make_directories(parent, 0o777)?;
    let _ = rustix::fs::unlinkat(&directory, name, rustix::fs::AtFlags::empty());
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    Ok(openat(directory, name, flags, Mode::from_raw_mode(mode))?.into())
}

pub fn is_lock(path: &Path) -> bool {
    path.as_os_str().as_bytes().ends_with(b".lock")
}

fn is_of_an_index(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default();
    !path.starts_with("refs") && (name == INDEX || name.as_bytes().starts_with(SHARED_INDEX))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_state_reads_back_and_leaves_out_links_and_locks() {
        let root = tempfile::tempdir().unwrap();
        let tree = Tree::at(root.path()).unwrap();
        let kept = [
            "HEAD",
            "refs/heads/a/HEAD",
            "worktrees/w/HEAD",
            "worktrees/w/index",
        ];
        for path in kept.iter().chain(&["refs/heads/b.lock", "config"]) {
            write_file(&tree, &Path::new("/g").join(path), b"a\0b").unwrap();
        }
        std::os::unix::fs::symlink("../../config", root.path().join("g/refs/heads/c")).unwrap();

        let state = State::read(&tree, "/g".as_ref()).unwrap();

        assert!(state.0.keys().eq(kept.iter().map(Path::new)));
        assert!(state.0.keys().all(|path| State::covers(path)));
        assert_eq!(state.worktrees(), ["", "worktrees/w"].map(Path::new));
        assert!(State::decode(&state.encode()) == Some(state));
    }
}
