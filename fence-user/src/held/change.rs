//! One path at which the job's version differs from the user's.

use std::path::PathBuf;

use super::base::Blob;

#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    pub path: PathBuf,
    /// What the user had.
    pub before: Version,
    /// What the job left.
    pub after: Version,
    pub class: Class,
    pub extent: Extent,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Version {
    Absent,
    Directory { mode: u32 },
    File { mode: u32, len: u64, source: Source },
    Symlink(PathBuf),
}

/// Where a file's content is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Source {
    Base(Blob),
    /// In the user's tree, below a shared directory.
    User,
    Job,
}

/// A change that is not ordinary is applied only when its `root`, or a path below that, is named.
#[derive(Clone, Debug, PartialEq)]
pub enum Class {
    Ordinary,
    Protected { root: PathBuf, reason: String },
    Ignored { root: PathBuf },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Extent {
    Itself,
    /// A directory that was made or removed along with the changes in it. It is applied with them,
    /// and never listed.
    Implied,
    /// An ignored directory with too many changes to list.
    Tree,
}

/// A path that has no place among the changes.
#[derive(Clone, Debug, PartialEq)]
pub enum Skipped {
    /// The job made a pipe, socket or device, which counts as no file.
    Special(PathBuf),
    Unreadable(PathBuf),
}

#[derive(Default)]
pub struct Changes {
    /// Sorted, so a directory comes just before what is in it.
    pub list: Vec<Change>,
    pub skipped: Vec<Skipped>,
    /// The working trees of the repositories that the job made.
    pub new_trees: Vec<PathBuf>,
}

impl Change {
    /// Whether one kind of thing has replaced another, as a directory a file.
    pub fn is_of_type(&self) -> bool {
        self.before != Version::Absent
            && self.after != Version::Absent
            && std::mem::discriminant(&self.before) != std::mem::discriminant(&self.after)
    }
}

impl Version {
    pub fn is_directory(&self) -> bool {
        matches!(self, Self::Directory { .. })
    }
}

impl Class {
    pub fn root(&self) -> Option<&PathBuf> {
        match self {
            Self::Ordinary => None,
            Self::Protected { root, .. } | Self::Ignored { root } => Some(root),
        }
    }
}

impl Changes {
    pub fn listed(&self) -> impl Iterator<Item = &Change> {
        let list = self.list.iter();
        list.filter(|change| change.extent != Extent::Implied)
    }

    pub fn unreadable(&self) -> impl Iterator<Item = &PathBuf> {
        self.skipped.iter().filter_map(|skipped| match skipped {
            Skipped::Unreadable(path) => Some(path),
            Skipped::Special(_) => None,
        })
    }
}
