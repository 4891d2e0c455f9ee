//! git's own way to replace a file: write `NAME.lock`, and rename it.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;
use std::time::{Duration, Instant};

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
    pub fn take(directory: &'a Directory, name: &'a str) -> io::Result<Self> {
        let deadline = Instant::now() + TIMEOUT;
        let mut lock = Self {
            directory,
            name,
            file: None,
        };
        while lock.file.is_none() {
            match File::create_new(lock.path()) {
                Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error),
                Err(_) if Instant::now() > deadline => {
                    return Err(io::Error::other(format!(
                        "{name}.lock exists; if no git is running, remove it"
                    )));
                }
                Err(_) => std::thread::sleep(RETRY),
                Ok(file) => lock.file = Some(file),
            }
        }
        Ok(lock)
    }

    pub fn commit(mut self, bytes: &[u8]) -> io::Result<()> {
        let target = self.directory.join(self.name);
        if let Some(file) = &mut self.file {
            copy_mode(&target, file)?;
            file.write_all(bytes)?;
        }
        fs::rename(self.path(), target)?;
        self.file = None;
        Ok(())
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
