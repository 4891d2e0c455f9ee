//! The small files that say how far a store has come.

use std::fs;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::os::directory::Directory;
use crate::os::owner;

#[derive(Clone, Copy)]
pub enum Mark {
    /// The copy is incomplete.
    Unfilled,
    /// The keeper's notes of what must be undone in the user's tree. The store must outlast them.
    Journal,
    /// The job has ended, and all its changes are here.
    Closed,
    /// The store's size in bytes.
    Size,
    /// An apply has begun to write.
    Applying,
    /// The ordinary changes and the commits are on a branch of the user's.
    OnBranch,
    /// An apply has left only ignored files.
    OnlyIgnored,
}

impl Mark {
    /// Those that no longer hold when another job works in the store.
    pub const OF_AN_ENDED_RUN: [Self; 5] = [
        Self::OnlyIgnored,
        Self::OnBranch,
        Self::Applying,
        Self::Size,
        Self::Closed,
    ];

    fn name(self) -> &'static str {
        match self {
            Self::Unfilled => "unfilled",
            Self::Journal => "journal",
            Self::Closed => "closed",
            Self::Size => "size",
            Self::Applying => "applying",
            Self::OnBranch => "on-branch",
            Self::OnlyIgnored => "only-ignored",
        }
    }
}

/// The marks in one store's directory. root may list a user's runs, so no symlink is followed.
pub struct Marks<'a>(pub &'a Path);

impl Marks<'_> {
    pub fn has(&self, mark: Mark) -> bool {
        self.path(mark).exists()
    }

    pub fn set(&self, mark: Mark, text: &str) -> io::Result<()> {
        self.clear(mark)?;
        owner::create_new(&self.path(mark))?.write_all(text.as_bytes())
    }

    pub fn clear(&self, mark: Mark) -> io::Result<()> {
        match fs::remove_file(self.path(mark)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            removed => removed,
        }
    }

    pub fn text_of(&self, mark: Mark) -> Option<String> {
        let bytes = Directory::open(self.0).ok()?.read(mark.name()).ok()?;
        String::from_utf8(bytes).ok()
    }

    pub fn age_of(&self, mark: Mark) -> Option<Duration> {
        self.path(mark)
            .metadata()
            .ok()?
            .modified()
            .ok()?
            .elapsed()
            .ok()
    }

    fn path(&self, mark: Mark) -> PathBuf {
        self.0.join(mark.name())
    }
}
