//! The index itself.

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use bytemuck::{Pod, Zeroable};

use super::listing::Stamp;
use super::marks::Marks;

#[derive(Default)]
pub struct TreeIndex {
    /// The root first. A directory's subdirectories are consecutive.
    pub(super) nodes: Vec<Node>,
    /// Each directory's path below the root, followed by a NUL.
    pub(super) paths: Vec<u8>,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct Node {
    /// [`Stamp::NONE`] if the directory has to be listed again.
    pub(super) stamp: Stamp,
    pub(super) marks: Marks,
    /// The range in `paths`, with the NUL.
    pub(super) path: [u32; 2],
    /// The range in `nodes`.
    pub(super) children: [u32; 2],
}

/// The result of bringing an index up to date.
#[derive(Default)]
pub struct Scan {
    pub index: TreeIndex,
    /// How many directories had to be listed, which saving the index would spare the next run.
    pub listed: usize,
    /// Whether the budget ran out or a listing failed.
    pub incomplete: bool,
    /// Directories that cannot be listed now, but whose permissions the user could change.
    pub locked: Vec<PathBuf>,
}

impl TreeIndex {
    /// The directories that have any mark, as paths below the root. Parents come before their children.
    pub fn marked(&self) -> impl Iterator<Item = (&Path, Marks)> {
        let marked = self.nodes.iter().filter(|node| node.marks.is_any());
        marked.map(|node| (as_path(self.path(node)), node.marks))
    }

    /// Empty for the root.
    pub(super) fn path(&self, node: &Node) -> &CStr {
        let bytes = &self.paths[node.path[0] as usize..node.path[1] as usize];
        CStr::from_bytes_until_nul(bytes).unwrap_or_default()
    }
}

pub(super) fn as_path(path: &CStr) -> &Path {
    OsStr::from_bytes(path.to_bytes()).as_ref()
}

/// `root` itself if `below` is empty, with no slash added.
pub fn joined(root: &Path, below: &Path) -> PathBuf {
    if below.as_os_str().is_empty() {
        root.into()
    } else {
        root.join(below)
    }
}
