//! Which directories of an index must be listed again.

use std::collections::{HashMap, HashSet};
use std::os::fd::{AsFd, BorrowedFd};

use rustix::fs::{Mode, OFlags, openat};

use super::index::{Identity, Links, Node, Place, TreeIndex};
use crate::os::parallel;

/// How many of the entries nearest to the root are checked for new links at every start. A tree that is
/// no larger needs no saved index.
pub(super) const ALWAYS_CHECKED: usize = 4_000;

impl TreeIndex {
    /// Whether each node can be used as it is.
    pub(super) fn reusable(&self, top: BorrowedFd, links: Links) -> Vec<bool> {
        let mut reusable = self.unchanged(top);
        if links != Links::Rechecked {
            return reusable;
        }
        // `git clone` of the project links its objects, and `cp -l` the nearest files with all others.
        let mut left = ALWAYS_CHECKED;
        for (node, is_reusable) in self.nodes.iter().zip(&mut reusable) {
            if node.place == Place::GIT_OBJECTS {
                *is_reusable = false;
            } else if let Some(rest) = left.checked_sub(node.cost as usize) {
                left = rest;
                *is_reusable = false;
            }
        }
        reusable
    }

    /// Whether a file has gained a link since `old`, and not all of its names are in the index. The others
    /// may be in directories that were not listed again, and so may more such files.
    pub(super) fn has_unexplained_link(&self, old: &Self) -> bool {
        if bytemuck::cast_slice::<_, u8>(&self.links) == bytemuck::cast_slice::<_, u8>(&old.links) {
            return false;
        }
        let mut names = HashMap::<Identity, u64>::with_capacity(self.links.len());
        for link in &self.links {
            *names.entry(link.file).or_default() += 1;
        }
        let links = self.links.iter();
        let mut unexplained = HashSet::<_>::from_iter(
            links
                .filter(|link| names[&link.file] < link.count)
                .map(|link| (link.file, link.count)),
        );
        for link in &old.links {
            unexplained.remove(&(link.file, link.count));
        }
        !unexplained.is_empty()
    }

    /// Whether each node's stamp still holds.
    fn unchanged(&self, top: BorrowedFd) -> Vec<bool> {
        /// For so many subdirectories it pays to open their parent, and look up only their names.
        const MANY: usize = 4;
        let nodes = self.nodes.iter();
        let parents = Vec::from_iter(nodes.filter(|node| !node.children.range().is_empty()));
        let check = |parent: &&Node| {
            let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
            let opened = (parent.children.range().len() >= MANY)
                .then(|| openat(top, self.path(parent), flags, Mode::empty()).ok());
            let holds = |(name, node): (&[u8], usize)| {
                let node = &self.nodes[node];
                match &opened {
                    Some(Some(parent)) => node.stamp.holds(parent.as_fd(), name),
                    _ => node.stamp.holds(top, self.path(node)),
                }
            };
            Vec::from_iter(self.children(parent).map(holds))
        };
        let mut unchanged = vec![false; self.nodes.len()];
        for (parent, checked) in parents.iter().zip(parallel::map(&parents, 256, check)) {
            unchanged[parent.children.range()].copy_from_slice(&checked);
        }
        if let Some(root) = self.nodes.first() {
            unchanged[0] = root.stamp.holds(top, b".");
        }
        unchanged
    }
}
