//! git's own way to replace a file: write `NAME.lock`, and rename it.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use crate::os::directory::{Directory, copy_mode};

/// How long to wait for a git that holds the lock.
const TIMEOUT: Duration = Duration::from_secs(2);
const RETRY: Duration = Duration::from_millis(5);

pub struct Lock<'a> {
    directory: &'a Directory,
    name: &'a str,
    /// `None` once it has been renamed.
    file: Option<File>,
}

impl<'a> Lock<'a> {
    /// Fails with [`ErrorKind::AlreadyExists`] if the lock stays taken.
    pub fn take(directory: &'a Directory, name: &'a str) -> io::Result<Self> {
        let started = Instant::now();
        let mut lock = Self {
            directory,
            name,
            file: None,
        };
        while lock.file.is_none() {
            match File::create_new(lock.path()) {
                Ok(file) => lock.file = Some(file),
                Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error),
                Err(error) if started.elapsed() > TIMEOUT || lock.is_old() => return Err(error),
                Err(_) => std::thread::sleep(RETRY),
            }
        }
        Ok(lock)
    }

    /// For a configuration in a directory of fence's own. git locks one only for a moment, so a lock
    /// that stays was left by a kill, and is removed.
    pub fn seize(directory: &'a Directory, name: &'a str) -> io::Result<Self> {
        Self::take(directory, name).or_else(|_| {
            directory.remove(format!("{name}.lock"))?;
            Self::take(directory, name)
        })
    }

    pub fn commit(self, bytes: &[u8]) -> io::Result<()> {
        self.commit_dated(bytes, SystemTime::now())
    }

    pub fn commit_dated(mut self, bytes: &[u8], modified: SystemTime) -> io::Result<()> {
        let target = self.directory.join(self.name);
        if let Some(file) = &mut self.file {
            copy_mode(&target, file)?;
            file.write_all(bytes)?;
            file.set_modified(modified)?;
        }
        fs::rename(self.path(), target)?;
        self.file = None;
        Ok(())
    }

    fn is_old(&self) -> bool {
        let modified = self.path().symlink_metadata().and_then(|it| it.modified());
        modified.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > TIMEOUT))
    }

    fn path(&self) -> PathBuf {
        self.directory.join(format!("{}.lock", self.name))
    }
}

impl Drop for Lock<'_> {
    fn drop(&mut self) {
        if self.file.is_some() {
            let _ = fs::remove_file(self.path());
        }
    }
}
