//! Brings an index up to date with a bounded, breadth-first walk.

use std::collections::{HashMap, VecDeque};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

use bytemuck::Zeroable;
use rustix::fs::{Mode, OFlags};

use super::index::{Node, Scan, TreeIndex, as_path, joined};
use super::listing::{Lister, Stamp};
use crate::os::parallel;
use crate::os::resolved_path::can_change;
use crate::sandbox::git;
use crate::sandbox::search::protected_list::PACKAGES;
use crate::sandbox::search::walk::{DIRECTORY_COST, is_kernel_filesystem};

/// The bulk of a git directory, in which nothing is executed.
const GIT_DATA: [&str; 5] = [git::GUARD_DIRECTORY, "lfs", "logs", "objects", "refs"];
/// The most that the paths of one index take.
const MAX_PATH_BYTES: usize = 64 << 20;

/// A directory to visit.
#[derive(Clone, Copy)]
struct Visit {
    node: usize,
    /// Its node in the old index.
    old: Option<usize>,
    in_git: bool,
}

struct Refresh<'a> {
    root: &'a Path,
    old: &'a TreeIndex,
    scan: Scan,
    queue: VecDeque<Visit>,
    /// Visited when `queue` is empty.
    last: VecDeque<Visit>,
    /// How many more entries may be listed. An unchanged directory counts as one.
    budget: usize,
}

impl TreeIndex {
    pub fn refresh(&self, root: &Path, budget: usize) -> Scan {
        let mut refresh = Refresh {
            root,
            old: self,
            scan: Scan::default(),
            queue: VecDeque::new(),
            last: VecDeque::new(),
            budget,
        };
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        match rustix::fs::open(root, flags, Mode::empty()) {
            Ok(top) => refresh.walk(top.as_fd()),
            Err(error) => refresh.note_failure(Path::new(""), &error.into()),
        }
        refresh.scan
    }

    /// Whether each node's stamp still holds.
    fn unchanged(&self, top: BorrowedFd) -> Vec<bool> {
        /// For so many subdirectories it pays to open their parent, and look up only their names.
        const MANY: u32 = 4;
        let parents = Vec::from_iter(
            self.nodes
                .iter()
                .filter(|node| node.children[0] < node.children[1]),
        );
        let check = |parent: &&Node| {
            let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
            let opened = (parent.children[1] - parent.children[0] >= MANY)
                .then(|| rustix::fs::openat(top, self.path(parent), flags, Mode::empty()).ok());
            let holds = |(name, node): (&[u8], usize)| match &opened {
                Some(Some(parent)) => self.nodes[node].stamp.holds(parent.as_fd(), name),
                _ => self.nodes[node]
                    .stamp
                    .holds(top, self.path(&self.nodes[node]).to_bytes()),
            };
            Vec::from_iter(children(self, parent).map(holds))
        };
        let mut unchanged = vec![false; self.nodes.len()];
        for (parent, checked) in parents.iter().zip(parallel::map(&parents, 256, check)) {
            unchanged[parent.children[0] as usize..][..checked.len()].copy_from_slice(&checked);
        }
        if let Some(root) = self.nodes.first() {
            unchanged[0] = root.stamp.holds(top, b".");
        }
        unchanged
    }
}

impl Refresh<'_> {
    fn walk(&mut self, top: BorrowedFd) {
        let old = self.old;
        let unchanged = old.unchanged(top);
        let index = &mut self.scan.index;
        index.nodes.reserve(old.nodes.len());
        index.paths.reserve(old.paths.len());
        index.nodes.push(Node {
            path: [0, 1],
            ..Node::zeroed()
        });
        index.paths.push(0);
        self.queue.push_back(Visit {
            node: 0,
            old: (!old.nodes.is_empty()).then_some(0),
            in_git: self.root.iter().any(|part| part == ".git"),
        });
        let mut lister = Lister::new();
        while let Some(visit) = self.queue.pop_front().or_else(|| self.last.pop_front()) {
            if self.budget == 0 || self.scan.index.paths.len() > MAX_PATH_BYTES {
                self.scan.incomplete = true;
                return;
            }
            match visit.old.filter(|&node| unchanged[node]) {
                Some(node) => self.reuse(visit, &old.nodes[node]),
                None => self.list(visit, top, &mut lister),
            }
        }
    }

    fn reuse(&mut self, visit: Visit, old: &Node) {
        self.budget -= 1;
        let node = &mut self.scan.index.nodes[visit.node];
        node.stamp = old.stamp;
        node.marks = old.marks;
        self.descend(
            visit,
            children(self.old, old).map(|(name, old)| (name, Some(old))),
        );
    }

    fn list(&mut self, visit: Visit, top: BorrowedFd, lister: &mut Lister) {
        let index = &self.scan.index;
        let path = index.path(&index.nodes[visit.node]).to_owned();
        let mut listing = match lister.list(top, &path, self.budget) {
            Ok(listing) => listing,
            Err(error) => return self.note_failure(as_path(&path), &error),
        };
        self.scan.listed += 1;
        self.scan.incomplete |= listing.entries == self.budget;
        self.budget = self.budget.saturating_sub(listing.entries + DIRECTORY_COST);
        let node = &mut self.scan.index.nodes[visit.node];
        node.stamp = listing.stamp;
        node.marks = listing.marks;
        if visit.node == 0 {
            listing
                .subdirectories
                .retain(|name| !is_kernel_filesystem(&self.root.join(as_path(name))));
        }
        let old = self.old;
        let known = visit
            .old
            .iter()
            .flat_map(|&node| children(old, &old.nodes[node]));
        let known = HashMap::<_, _>::from_iter(known);
        let names = listing.subdirectories.iter().map(|name| name.to_bytes());
        self.descend(visit, names.map(|name| (name, known.get(name).copied())));
    }

    /// Adds the subdirectories with these names, each with its node in the old index.
    fn descend<'n>(
        &mut self,
        visit: Visit,
        children: impl Iterator<Item = (&'n [u8], Option<usize>)>,
    ) {
        let TreeIndex { nodes, paths } = &mut self.scan.index;
        let parent = nodes[visit.node];
        let first = nodes.len();
        let is_git_dir = parent.marks.is_git_dir();
        for (name, old) in children {
            if is_git_dir && visit.in_git && GIT_DATA.iter().any(|data| name == data.as_bytes()) {
                continue;
            }
            if paths.len() > MAX_PATH_BYTES {
                nodes[visit.node].stamp = Stamp::NONE;
                break;
            }
            let start = paths.len();
            if visit.node != 0 {
                paths.extend_from_within(parent.path[0] as usize..parent.path[1] as usize - 1);
                paths.push(b'/');
            }
            paths.extend_from_slice(name);
            paths.push(0);
            let child = Visit {
                node: nodes.len(),
                old,
                in_git: visit.in_git || name == b".git",
            };
            nodes.push(Node {
                path: [start as u32, paths.len() as u32],
                ..Node::zeroed()
            });
            if is_git_dir && name == b"objects" || !child.in_git && name == PACKAGES.as_bytes() {
                self.last.push_back(child);
            } else if child.in_git {
                // So that submodules and worktrees are found even if the budget runs out.
                self.queue.push_front(child);
            } else {
                self.queue.push_back(child);
            }
        }
        nodes[visit.node].children = [first as u32, nodes.len() as u32];
    }

    fn note_failure(&mut self, below: &Path, error: &io::Error) {
        let directory = joined(self.root, below);
        match error.kind() {
            ErrorKind::NotFound | ErrorKind::NotADirectory => {}
            ErrorKind::PermissionDenied if can_change(&directory) => {
                self.scan.locked.push(directory)
            }
            ErrorKind::PermissionDenied => {}
            _ => self.scan.incomplete = true,
        }
    }
}

/// The name and the node of each subdirectory.
fn children<'a>(
    index: &'a TreeIndex,
    parent: &Node,
) -> impl Iterator<Item = (&'a [u8], usize)> + use<'a> {
    // A child's path is its parent's, a slash in place of the NUL, and its name. The root's is empty.
    let prefix = Some(parent.path[1] - parent.path[0])
        .filter(|&length| length > 1)
        .unwrap_or(0);
    (parent.children[0] as usize..parent.children[1] as usize).map(move |node| {
        let [start, end] = index.nodes[node].path;
        (
            &index.paths[(start + prefix) as usize..end as usize - 1],
            node,
        )
    })
}
