//! The index of one git command of the job's, in a repository that tracks hidden files.
//!
//! git must take those files as unchanged, which it does for an entry with a mark. The user's index
//! never has such marks. So the command works on a marked copy, and its changes are then made to the
//! user's. The copy is in a directory `fence-index-*` of the git directory, which is locked while the
//! command lasts. Whoever next finds one unlocked, after a kill, passes its changes on.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use fence_core::printable::shown;
use rustix::io::{FdFlags, fcntl_setfd};

use super::index::{Index, Paths};
use crate::git::PRIVATE_INDEX;
use crate::os::directory::Directory;
use crate::os::git_lock::Lock;

const INDEX: &str = "index";
const INDEX_LOCK: &str = "index.lock";
/// The user's index as it was copied. It is written last, and removed first.
const BEFORE: &str = "before";
/// The hidden paths, with a NUL between each two.
const HIDDEN: &str = "hidden";
/// A symlink to the git directory.
const REPOSITORY: &str = "repository";

pub struct PrivateIndex {
    git_dir: PathBuf,
    path: PathBuf,
    directory: Directory,
}

impl PrivateIndex {
    /// `None` if git can come across no hidden file. `unignored` are those that no ignore rule names. The
    /// processes that this one starts share the lock.
    pub fn make(
        git_dir: &Path,
        is_hidden: impl Fn(&[u8]) -> bool,
        unignored: Paths,
    ) -> Result<Option<Self>> {
        // Ignore an error: what is left now is tried again, and reported when the run ends.
        let _ = Self::finish_abandoned(git_dir);
        if !git_dir.join(INDEX).exists() {
            return Ok(None);
        }
        let mut index = Index::read(&git_dir.join(INDEX))?;
        let mut hidden = index.paths(is_hidden);
        hidden.extend(unignored);
        if hidden.is_empty() {
            return Ok(None);
        }
        let own = Self::create(git_dir)?;
        symlink(git_dir, own.path.join(REPOSITORY))?;
        let before = index.bytes()?;
        index.mark(&hidden);
        let mut copy = File::create_new(own.file())?;
        copy.write_all(&index.bytes()?)?;
        copy.set_modified(index.modified)?;
        fs::write(own.path.join(HIDDEN), Vec::from_iter(hidden).join(&0))?;
        // A command that must write then fails before it has changed anything, as it would unfenced.
        if git_dir.join(INDEX_LOCK).exists() || own.is_throwaway() {
            symlink(git_dir.join(INDEX_LOCK), own.path.join(INDEX_LOCK))?;
        }
        own.directory.replace(BEFORE, &before)?;
        Ok(Some(own))
    }

    fn create(git_dir: &Path) -> Result<Self> {
        loop {
            let mut builder = tempfile::Builder::new();
            builder.prefix(PRIVATE_INDEX);
            let made = builder.tempdir_in(git_dir).or_else(|_| builder.tempdir());
            let path = made?.keep().canonicalize();
            let opened = path.and_then(|path| Ok((Directory::open(&path)?, path)));
            // Until it is locked, another command can take it for abandoned and remove it.
            let (directory, path) = match opened {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                opened => opened?,
            };
            directory.file().lock()?;
            if path.exists() {
                fcntl_setfd(directory.file(), FdFlags::empty())?;
                return Ok(Self {
                    git_dir: git_dir.into(),
                    path,
                    directory,
                });
            }
        }
    }

    /// The value for `GIT_INDEX_FILE`.
    pub fn file(&self) -> PathBuf {
        self.path.join(INDEX)
    }

    /// The lock on the user's index, if that kept the command from writing.
    pub fn users_lock(&self) -> Option<PathBuf> {
        let lock = fs::read_link(self.path.join(INDEX_LOCK)).ok();
        lock.filter(|_| !self.is_throwaway())
    }

    /// Whether `file` is, or was, in the directory of a private index.
    pub fn holds(file: &Path) -> bool {
        let directory = file.parent().and_then(Path::file_name).unwrap_or_default();
        (directory.as_encoded_bytes()).starts_with(PRIVATE_INDEX.as_bytes())
    }

    /// The git directory that such a `file` is for. `None` once its command has ended.
    pub fn repository_of(file: &Path) -> Option<PathBuf> {
        fs::read_link(file.with_file_name(REPOSITORY)).ok()
    }

    /// Marks the hidden files in an index that is not the user's.
    pub fn mark_in(file: &Path, git_dir: &Path, is_hidden: impl Fn(&[u8]) -> bool) -> Result<()> {
        if !file.is_file() {
            return Ok(());
        }
        let mut index = Index::read_elsewhere(file, git_dir)?;
        if index.mark(&index.paths(is_hidden)) {
            let mut copy = tempfile::NamedTempFile::new_in(file.with_file_name(""))?;
            copy.write_all(&index.bytes()?)?;
            copy.as_file().set_modified(index.modified)?;
            copy.persist(file)?;
        }
        Ok(())
    }

    /// Passes on the changes of each command in `git_dir` that was killed.
    pub fn finish_abandoned(git_dir: &Path) -> Result<()> {
        for entry in fs::read_dir(git_dir).into_iter().flatten() {
            let path = entry?.path();
            if Self::holds(&path.join(INDEX))
                && let Ok(directory) = Directory::open(&path)
                && directory.file().try_lock().is_ok()
            {
                let abandoned = Self {
                    git_dir: git_dir.into(),
                    path,
                    directory,
                };
                abandoned.finish()?;
            }
        }
        Ok(())
    }

    /// Makes the command's changes to the user's index, and removes the copy. If that fails, the copy stays.
    pub fn finish(self) -> Result<()> {
        let is_complete = [BEFORE, INDEX].map(|name| self.directory.join(name).is_file());
        if is_complete == [true, true] && !self.is_throwaway() {
            self.write_back()?;
        }
        self.directory.remove(BEFORE)?;
        let (outer, name) = Directory::around(&self.path)?;
        Ok(outer.remove(name)?)
    }

    fn write_back(&self) -> Result<()> {
        let list = self.directory.read(HIDDEN)?;
        let hidden = Paths::from_iter(list.split(|byte| *byte == 0).map(Vec::from));
        let before = Index::read(&self.directory.join(BEFORE))?;
        let mut after = Index::read_elsewhere(&self.directory.join(INDEX), &self.git_dir)?;
        after.remove(&(&hidden - &before.paths(|path| hidden.contains(path))));
        after.copy_marks(&hidden, &before);
        if after.equals(&before) {
            return Ok(());
        }
        let git_dir = Directory::open(&self.git_dir)?;
        let lock = match Lock::take(&git_dir, INDEX) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => bail!(
                "{} exists; if no git is running, remove that file",
                shown(&self.git_dir.join(INDEX_LOCK))
            ),
            lock => lock?,
        };
        if !git_dir.join(INDEX).exists() {
            return Ok(lock.commit_dated(&after.bytes()?, after.modified)?);
        }
        let mut users = Index::read(&git_dir.join(INDEX))?;
        if users.equals(&before) {
            lock.commit_dated(&after.bytes()?, after.modified)?;
        } else if users.merge(&before, &after) {
            lock.commit_dated(&users.bytes()?, users.modified.min(after.modified))?;
        }
        Ok(())
    }

    /// Whether it is in the temporary directory, since the git directory is read-only.
    fn is_throwaway(&self) -> bool {
        self.path.parent() != Some(&self.git_dir)
    }
}
