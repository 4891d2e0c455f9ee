//! Lists and copies the regular files of a tree that a job can write. No symlink is followed.

use std::collections::BTreeMap;
use std::fs::{self, File, Metadata};
use std::io::{self, Seek};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::os::directory::Directory;

/// No agent keeps a session's files deeper than this.
const MAX_DEPTH: usize = 12;

/// Tells one version of a file from another.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Stamp {
    /// In whole seconds and nanoseconds.
    modified: (i64, i64),
    size: u64,
}

/// The stamps of a file and of its copy. They differ if the filesystems keep time differently.
pub struct Copied {
    pub original: Stamp,
    pub copy: Stamp,
}

/// A directory of sessions. The paths that its methods take are relative to it.
pub struct Tree(PathBuf);

impl Tree {
    pub fn at(root: &Path) -> Self {
        Self(root.into())
    }

    pub fn has(&self, path: &Path) -> bool {
        self.0.join(path).symlink_metadata().is_ok()
    }

    /// What is directly in `directory`, leaving out names that are not UTF-8.
    pub fn list(&self, directory: &Path) -> Vec<PathBuf> {
        let Ok(opened) = Directory::open(&self.0.join(directory)) else {
            return Vec::new();
        };
        let entries = fs::read_dir(opened.join("")).into_iter().flatten();
        let names = entries
            .flatten()
            .flat_map(|it| it.file_name().into_string());
        names.map(|name| directory.join(name)).collect()
    }

    /// The regular files at or below `top`, but for locks, which name a process.
    pub fn files(&self, top: &Path) -> BTreeMap<PathBuf, Stamp> {
        let mut files = BTreeMap::new();
        let mut ahead = vec![top.to_owned()];
        while let Some(path) = ahead.pop() {
            let Ok(found) = self.0.join(&path).symlink_metadata() else {
                continue;
            };
            if found.is_dir() && path.iter().count() < MAX_DEPTH {
                ahead.extend(self.list(&path));
            } else if found.is_file() && path.extension().is_none_or(|it| it != "lock") {
                files.insert(path, Stamp::of(&found));
            }
        }
        files
    }

    pub fn open(&self, path: &Path) -> io::Result<File> {
        let whole = self.0.join(path);
        let (directory, name) = Directory::around(&whole)?;
        let file = File::options()
            .read(true)
            .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK)
            .open(directory.join(name))?;
        if !file.metadata()?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        Ok(file)
    }

    /// Replaces `target` in `other` in one step, if the copy is acceptable. It is the copy that is
    /// judged, since a job that is still running could change the original.
    pub fn copy(
        &self,
        path: &Path,
        other: &Self,
        target: &Path,
        is_acceptable: impl FnOnce(&File) -> bool,
    ) -> Result<Option<Copied>> {
        let mut original = self.open(path)?;
        let before = original.metadata()?;
        let root = Directory::open(&other.0)?;
        let mut copy = tempfile::NamedTempFile::new_in(root.join(""))?;
        io::copy(&mut original, copy.as_file_mut())?;
        copy.as_file().set_modified(before.modified()?)?;
        copy.rewind()?;
        if !is_acceptable(copy.as_file()) {
            return Ok(None);
        }
        let copied = Copied {
            original: Stamp::of(&before),
            copy: Stamp::of(&copy.as_file().metadata()?),
        };
        let name = target.file_name().context("it has no name")?;
        let mut directory = Directory::open(&other.0)?;
        for part in target.parent().into_iter().flatten() {
            directory = directory.subdirectory(part)?;
        }
        copy.persist(directory.join(name))?;
        Ok(Some(copied))
    }

    pub fn remove(&self, path: &Path) -> Result<()> {
        if self.has(path) {
            let whole = self.0.join(path);
            let (directory, name) = Directory::around(&whole)?;
            directory.remove(name)?;
        }
        Ok(())
    }
}

impl Stamp {
    fn of(file: &Metadata) -> Self {
        Self {
            modified: (file.mtime(), file.mtime_nsec()),
            size: file.len(),
        }
    }
}
