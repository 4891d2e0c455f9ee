//! The three places that a review reads: the base, the job's files and the user's.

use std::io::{self, ErrorKind};
use std::path::Path;

use super::base::{Base, Record};
use super::change::{Source, Version};
use super::store::Held;
use super::tree::{Content, Entry, Tree};

pub struct Sides<'a> {
    pub base: Base,
    pub jobs: &'a Tree,
    pub users: Tree,
}

impl<'a> Sides<'a> {
    pub fn of(held: &'a Held) -> io::Result<Self> {
        Ok(Self {
            base: held.base()?,
            jobs: held.files(),
            users: Tree::real()?,
        })
    }

    /// Fails for anything but a file.
    pub fn content(&self, path: &Path, version: &Version) -> io::Result<Content> {
        match version {
            Version::File { source, .. } => match source {
                Source::Base(blob) => self.base.content(*blob),
                Source::User => self.users.content(path),
                Source::Job => self.jobs.content(path),
            },
            _ => Err(ErrorKind::InvalidInput.into()),
        }
    }

    /// A file's content or a symlink's target, and otherwise nothing. Fails beyond `most` bytes.
    pub fn bytes(&self, path: &Path, version: &Version, most: u64) -> io::Result<Vec<u8>> {
        match version {
            Version::File { .. } => self.content(path, version)?.bytes(most),
            Version::Symlink(target) => Ok(target.as_os_str().as_encoded_bytes().into()),
            Version::Absent | Version::Directory { .. } => Ok(Vec::new()),
        }
    }

    pub fn are_same(&self, path: &Path, one: &Version, other: &Version) -> io::Result<bool> {
        match (one, other) {
            (Version::File { mode, .. }, Version::File { mode: others, .. }) => {
                Ok(mode == others && self.have_same_content(path, one, other)?)
            }
            _ => Ok(one == other),
        }
    }

    pub fn have_same_content(
        &self,
        path: &Path,
        one: &Version,
        other: &Version,
    ) -> io::Result<bool> {
        match (one, other) {
            (Version::File { len, .. }, Version::File { len: others, .. }) if len == others => {
                self.content(path, one)?.equals(self.content(path, other)?)
            }
            _ => Ok(false),
        }
    }
}

impl Version {
    pub fn of(entry: Entry, source: Source) -> Self {
        match entry {
            Entry::Absent | Entry::Whiteout | Entry::Special => Self::Absent,
            Entry::Directory { mode } => Self::Directory { mode },
            Entry::File { mode, len, .. } => Self::File { mode, len, source },
            Entry::Symlink { target } => Self::Symlink(target),
        }
    }

    pub fn recorded(record: &Record) -> Self {
        match record {
            Record::Absent | Record::Shared | Record::Excluded => Self::Absent,
            Record::Directory { mode } => Self::Directory { mode: *mode },
            Record::File { mode, content, .. } => Self::File {
                mode: *mode,
                len: content.len,
                source: Source::Base(*content),
            },
            Record::Symlink(target) => Self::Symlink(target.clone()),
        }
    }
}
