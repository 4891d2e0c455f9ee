//! Replaces a file in the user's git directory as git does, by way of `NAME.lock`.
//!
//! The lock is a hard link to a draft that is named after the run. So the lock of an apply that was
//! killed can be told from the lock of a git that is at work.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, bail};
use fence_core::printable::shown;
use fence_wire::RunId;

use crate::os::directory::copy_mode;

/// How long to wait for a git that holds a lock.
const TIMEOUT: Duration = Duration::from_secs(3);
const RETRY: Duration = Duration::from_millis(5);

pub struct Lock {
    target: PathBuf,
    draft: PathBuf,
    /// `None` once it has been renamed.
    file: Option<File>,
}

impl Lock {
    pub fn take(target: &Path, run: &RunId) -> Result<Self> {
        let path = lock_of(target);
        let draft = target.with_added_extension(format!("fence-{run}"));
        if let (Ok(old), Ok(lock)) = (draft.symlink_metadata(), path.symlink_metadata())
            && old.ino() == lock.ino()
        {
            fs::remove_file(&path)?;
        }
        let _ = fs::remove_file(&draft);
        let mut lock = Self {
            target: target.into(),
            draft,
            file: None,
        };
        let cannot_write = || format!("cannot write {}", shown(&path));
        let file = File::create_new(&lock.draft).with_context(cannot_write)?;
        while lock.file.is_none() {
            if !is_released_in_time(&path) {
                bail!(in_the_way(&path));
            }
            // Some filesystems have no hard links.
            let linked = fs::hard_link(&lock.draft, &path).and_then(|()| file.try_clone());
            match linked.or_else(|_| File::create_new(&path)) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                made => lock.file = Some(made.with_context(cannot_write)?),
            }
        }
        Ok(lock)
    }

    /// The file keeps its mode.
    pub fn commit(mut self, bytes: &[u8], modified: Option<SystemTime>) -> io::Result<()> {
        if let Some(file) = &mut self.file {
            copy_mode(&self.target, file)?;
            file.write_all(bytes)?;
            modified.map_or(Ok(()), |time| file.set_modified(time))?;
            file.sync_data()?;
        }
        fs::rename(lock_of(&self.target), &self.target)?;
        self.file = None;
        Ok(())
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        if self.file.is_some() {
            let _ = fs::remove_file(lock_of(&self.target));
        }
        let _ = fs::remove_file(&self.draft);
    }
}

pub fn lock_of(target: &Path) -> PathBuf {
    target.with_added_extension("lock")
}

/// Waits until there is no file at `lock`.
pub fn is_released_in_time(lock: &Path) -> bool {
    let deadline = Instant::now() + TIMEOUT;
    while lock.symlink_metadata().is_ok() {
        if Instant::now() > deadline {
            return false;
        }
        std::thread::sleep(RETRY);
    }
    true
}

pub fn in_the_way(lock: &Path) -> String {
    format!(
        "another git command holds {}; try again when it has ended, or remove that one file if none is running",
        shown(lock)
    )
}
