//! The file `journal` in a run's store: all that another process needs to finish the keeper's work.
//!
//! It has one line of JSON for each [`Entry`]. Each write starts with a newline, so a line that a kill
//! cut short harms no later one. The file is removed when the work is done.

use std::collections::BTreeSet;
use std::fs::{self, File, Metadata};
use std::io::{self, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use bstr::ByteSlice;
use fence_wire::warden::Actor;
use serde::{Deserialize, Serialize};

use crate::held::{Held, path_text};
use crate::sandbox::plan::followed::Protection;

const NAME: &str = "journal";

/// One fact about a path.
#[derive(Serialize, Deserialize)]
pub struct Entry {
    #[serde(with = "path_text")]
    pub path: PathBuf,
    pub fact: Fact,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Fact {
    /// This project's writable paths are searched for protected ones.
    Searched {
        protect_git: bool,
    },
    /// The search goes through this directory.
    Root(Option<FileId>),
    /// A `write` rule names it.
    Exempt,
    /// One of the run's agents executes it.
    Executed,
    /// Whether the job could write at and below it, but for the protected list and the file rules.
    Exposure {
        is_writable: bool,
    },
    /// It is missing, and the job may not make it.
    Reserved,
    /// It is the user's, and the job may not change it.
    Users(Protection, Option<FileId>),
    /// A git directory of the user's.
    GitDir(FileId),
    /// The job is about to start.
    Started(SystemTime),
    Made(Actor),
    Written(Actor),
    Removed(Actor),
    Moved {
        #[serde(with = "path_text")]
        from: PathBuf,
        by: Actor,
    },
    /// The job opened the real file, which is hidden.
    Opened,
    /// The user's version is back.
    Undone,
    /// What the job did to it could not be undone.
    Left,
    /// The job's version is in the store.
    Taken,
    /// The file has these statements now, and `by` wrote those that are new.
    Says {
        statements: BTreeSet<String>,
        by: Actor,
    },
}

/// Tells a file from all others, wherever it is moved, and after a restart too.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FileId {
    inode: u64,
    created: Option<SystemTime>,
}

impl FileId {
    pub fn at(path: &Path) -> Option<Self> {
        path.symlink_metadata().ok().as_ref().map(Self::of)
    }

    pub fn of(file: &Metadata) -> Self {
        Self {
            inode: file.ino(),
            created: file.created().ok(),
        }
    }
}

pub struct Journal {
    file: File,
    path: PathBuf,
}

impl Journal {
    pub fn create(held: &Held) -> io::Result<Self> {
        Self::with(held, File::options().create_new(true).mode(0o600))
    }

    /// Fails if the run's work is finished.
    pub fn open(held: &Held) -> io::Result<Self> {
        Self::with(held, &mut File::options())
    }

    fn with(held: &Held, options: &mut fs::OpenOptions) -> io::Result<Self> {
        let path = held.directory().join(NAME);
        let file = options.append(true).open(&path)?;
        Ok(Self { file, path })
    }

    /// Empty if the run's work is finished.
    pub fn entries_of(held: &Held) -> Vec<Entry> {
        let text = fs::read(held.directory().join(NAME)).unwrap_or_default();
        text.lines().flat_map(serde_json::from_slice).collect()
    }

    pub fn append(&self, entries: &[Entry]) -> io::Result<()> {
        let mut text = Vec::new();
        for entry in entries {
            text.push(b'\n');
            serde_json::to_writer(&mut text, entry)?;
        }
        (&self.file).write_all(&text)
    }

    /// Waits for any other command that is finishing the run. Returns whether the work is still to do.
    pub fn lock(&self) -> io::Result<bool> {
        self.file.lock()?;
        Ok(self.file.metadata()?.nlink() > 0)
    }

    pub fn descriptor(&self) -> RawFd {
        self.file.as_raw_fd()
    }

    pub fn remove(self) -> io::Result<()> {
        fs::remove_file(self.path)
    }
}
