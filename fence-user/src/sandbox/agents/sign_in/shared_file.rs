//! Reads and saves a JSON file that an agent may be saving at the same time.
//!
//! An agent reads the whole file, changes it, and renames a new file over it. If fence did the same,
//! it could replace a version that it never saw. So fence writes in place, while a lease makes the
//! agent's `open` wait. That also needs no free space on the disk.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};

use crate::os::directory::{Directory, MAX_FILE};
use crate::sandbox::agents::json::{Changes, apply};

/// How often, and how far apart, fence tries a file that another process has open or leased.
const TRIES: usize = 200;
const PAUSE: Duration = Duration::from_millis(1);

/// A file that other processes wait to open.
pub struct Leased {
    file: File,
    text: String,
}

/// `None` if it is missing.
pub fn read(path: &Path) -> Result<Option<String>> {
    let read = || {
        let (directory, name) = Directory::around(path)?;
        directory.read(name)
    };
    match unless_busy(read) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        bytes => as_text(bytes?).map(Some),
    }
}

/// Makes the file if it is missing.
pub fn edit(path: &Path, changes: &Changes) -> Result<()> {
    if changes.is_empty() {
        return Ok(());
    }
    match Leased::open(path)? {
        Some(file) => file.edit(changes),
        None => create(path, &apply("", changes)?),
    }
}

pub fn create(path: &Path, text: &str) -> Result<()> {
    let (directory, name) = Directory::around(path)?;
    Ok(directory.replace(name, text.as_bytes())?)
}

pub fn remove(path: &Path) -> Result<()> {
    let (directory, name) = Directory::around(path)?;
    Ok(directory.remove(name)?)
}

impl Leased {
    /// `None` if it is missing.
    pub fn open(path: &Path) -> Result<Option<Self>> {
        let open = || {
            let (directory, name) = Directory::around(path)?;
            let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
            let mut options = File::options();
            options.read(true).write(true).custom_flags(flags);
            options.open(directory.join(name))
        };
        let file = match unless_busy(open) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            file => file?,
        };
        let metadata = file.metadata()?;
        ensure!(
            metadata.is_file() && metadata.len() <= MAX_FILE,
            "it is not a regular file of at most 64 MiB"
        );
        // Ignore an error: NFS has no such lease, and a program may keep the file open for good.
        let _ = unless_busy(|| fence_sys::lease::take(&file));
        let mut bytes = Vec::new();
        Read::take(&file, MAX_FILE).read_to_end(&mut bytes)?;
        let text = as_text(bytes)?;
        Ok(Some(Self { file, text }))
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn edit(self, changes: &Changes) -> Result<()> {
        let new = apply(&self.text, changes)?;
        self.save(&new)
    }

    /// Whichever step fails or is the last, the file is valid JSON.
    pub fn save(self, new: &str) -> Result<()> {
        if new == self.text {
            return Ok(());
        }
        let old_length = self.text.len();
        let room = " ".repeat(new.len().saturating_sub(old_length));
        self.file.write_all_at(room.as_bytes(), old_length as u64)?;
        let padding = " ".repeat(old_length.saturating_sub(new.len()));
        self.file
            .write_all_at([new, &padding].concat().as_bytes(), 0)?;
        Ok(self.file.set_len(new.len() as u64)?)
    }
}

fn as_text(bytes: Vec<u8>) -> Result<String> {
    let text = String::from_utf8(bytes)?;
    // A program that saves in place empties the file first.
    ensure!(!text.trim().is_empty(), "it is empty");
    Ok(text)
}

fn unless_busy<T>(mut attempt: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    for _ in 1..TRIES {
        match attempt() {
            Err(error) if error.kind() == ErrorKind::WouldBlock => std::thread::sleep(PAUSE),
            result => return result,
        }
    }
    attempt()
}
