//! The index itself.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use bytemuck::{Pod, Zeroable};

use super::marks::Marks;
use super::stamp::Stamp;

#[derive(Default)]
pub struct TreeIndex {
    /// Breadth first, so a directory's subdirectories are consecutive.
    pub(super) nodes: Vec<Node>,
    pub(super) links: Vec<Link>,
    /// Each directory's path below the root, and each link's name.
    pub(super) text: Vec<u8>,
}

/// A directory.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct Node {
    /// [`Stamp::NONE`] if the directory has to be listed again.
    pub(super) stamp: Stamp,
    pub(super) marks: Marks,
    pub(super) path: Span,
    pub(super) children: Span,
    pub(super) links: Span,
    /// What listing it takes, in entries.
    pub(super) cost: u32,
    pub(super) place: Place,
}

/// Which part of a tree a directory is in.
#[repr(transparent)]
#[derive(Clone, Copy, PartialEq, Pod, Zeroable)]
pub(super) struct Place(u32);

impl Place {
    pub(super) const WORKING_TREE: Self = Self(0);
    /// In a `.git`, apart from the following two.
    pub(super) const GIT: Self = Self(1);
    /// The bulk of a git directory, in which nothing is executed.
    pub(super) const GIT_DATA: Self = Self(2);
    pub(super) const GIT_OBJECTS: Self = Self(3);

    pub(super) fn is_git_data(self) -> bool {
        self == Self::GIT_DATA || self == Self::GIT_OBJECTS
    }
}

/// A name of a regular file that has more than one.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Link {
    pub file: Identity,
    /// How many names the file had when this one was listed.
    pub count: u64,
    pub(super) name: Span,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
pub struct Identity {
    pub device: u64,
    pub inode: u64,
}

/// A range in one of the index's lists.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct Span {
    start: u32,
    end: u32,
}

/// Whether a refresh looks for hard links, which takes a `stat` of each file that it lists.
#[derive(Clone, Copy, PartialEq)]
pub enum Links {
    Ignored,
    /// In the directories that have changed.
    Noted,
    /// Also in some that have not, since a new link elsewhere changes only the file itself.
    Rechecked,
}

/// The result of bringing an index up to date.
#[derive(Default)]
pub struct Scan {
    pub index: TreeIndex,
    /// How many entries' worth of listing the next run is spared if the index is saved.
    pub unsaved: usize,
    /// The directories whose listing failed, or the root if the index is full.
    pub unfinished: Vec<PathBuf>,
    /// Directories that must be closed whole: the user cannot list them but could change that, or they
    /// hold a protected name whose path is too long to use.
    pub locked: Vec<PathBuf>,
}

impl TreeIndex {
    /// The directories that have any mark, as paths below the root. Parents come before their children.
    pub fn marked(&self) -> impl Iterator<Item = (&Path, Marks)> {
        let marked = self.nodes.iter().filter(|node| node.marks.is_any());
        marked.map(|node| (as_path(self.path(node)), node.marks))
    }

    /// Each directory, as a path below the root, with its inode if that was noted.
    pub fn directories(&self) -> impl Iterator<Item = (&Path, Option<u64>)> {
        let nodes = self.nodes.iter();
        nodes.map(|node| (as_path(self.path(node)), node.stamp.inode()))
    }

    /// The directories that have hard links, as paths below the root, with those links.
    pub fn linked(&self) -> impl Iterator<Item = (&Path, &[Link])> {
        let nodes = self.nodes.iter();
        nodes
            .filter(|node| !node.links.range().is_empty())
            .map(|node| (as_path(self.path(node)), &self.links[node.links.range()]))
    }

    pub fn name(&self, link: &Link) -> &Path {
        as_path(&self.text[link.name.range()])
    }

    /// Empty for the root.
    pub(super) fn path(&self, node: &Node) -> &[u8] {
        &self.text[node.path.range()]
    }

    /// The name and the node of each subdirectory.
    pub(super) fn children(&self, parent: &Node) -> impl Iterator<Item = (&[u8], usize)> {
        let prefix = match parent.path.range().len() {
            0 => 0,
            length => length + 1,
        };
        let nodes = parent.children.range();
        nodes.map(move |node| (&self.path(&self.nodes[node])[prefix..], node))
    }
}

impl Span {
    pub(super) fn new(range: Range<usize>) -> Self {
        Self {
            start: range.start as u32,
            end: range.end as u32,
        }
    }

    pub(super) fn range(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }
}

pub(super) fn as_path(bytes: &[u8]) -> &Path {
    OsStr::from_bytes(bytes).as_ref()
}

/// `root` itself if `below` is empty, with no slash added.
pub fn joined(root: &Path, below: &Path) -> PathBuf {
    if below.as_os_str().is_empty() {
        root.into()
    } else {
        root.join(below)
    }
}
