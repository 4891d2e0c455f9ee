//! Which directories of an index must be listed again.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

use fence_wire::warden::Changed;
use rustix::fs::{Mode, OFlags, openat};

use super::index::{Identity, Links, Node, Place, TreeIndex, as_path};
use super::stamp::Stamp;
use crate::os::parallel;

/// How many of the entries nearest to the root are checked for new links at every start. A tree that is
/// no larger needs no saved index.
pub(super) const ALWAYS_CHECKED: usize = 4_000;

impl TreeIndex {
    /// Whether each node can be used as it is.
    pub(super) fn reusable(&self, unchanged: Vec<bool>, links: Links) -> Vec<bool> {
        let mut reusable = unchanged;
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

    /// Like [`Self::unchanged`], but checks only the directories in `changed` and those above them.
    pub(super) fn unchanged_given(
        &self,
        top: BorrowedFd,
        root: &Path,
        changed: &Changed,
    ) -> Vec<bool> {
        let below_root = |paths| inside(root, paths);
        let trees = HashSet::<_>::from_iter(below_root(&changed.trees));
        let named = below_root(&changed.directories).chain(trees.iter().copied());
        let on_the_way = HashSet::<_>::from_iter(named.flat_map(Path::ancestors));
        let is_root_in_tree = changed.trees.iter().any(|tree| root.starts_with(tree));

        let mut unchanged = Vec::from_iter(self.nodes.iter().map(|it| it.stamp != Stamp::NONE));
        let mut waiting = Vec::from_iter((!self.nodes.is_empty()).then_some((0, is_root_in_tree)));
        while let Some((number, is_in_tree)) = waiting.pop() {
            let node = &self.nodes[number];
            let path = if number == 0 { b"." } else { self.path(node) };
            unchanged[number] = node.stamp.holds(top, path);
            for child in node.children.range() {
                let path = as_path(self.path(&self.nodes[child]));
                let is_in_tree = is_in_tree || trees.contains(path);
                if is_in_tree || on_the_way.contains(path) {
                    waiting.push((child, is_in_tree));
                }
            }
        }
        unchanged
    }

    /// Whether each node's stamp still holds.
    pub(super) fn unchanged(&self, top: BorrowedFd) -> Vec<bool> {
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

/// Those of `paths` that are in `root`, relative to it.
fn inside<'a>(root: &'a Path, paths: &'a HashSet<OsString>) -> impl Iterator<Item = &'a Path> {
    let paths = paths.iter().map(Path::new);
    paths.filter_map(move |path| path.strip_prefix(root).ok())
}
