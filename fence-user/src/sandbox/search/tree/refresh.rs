//! Brings an index up to date, one level of the tree at a time.

use std::collections::HashMap;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

use bytemuck::Zeroable;
use fence_wire::warden::Changed;
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use super::index::{Link, Links, Node, Place, Scan, Span, TreeIndex, as_path, joined};
use super::listing::{self, Listing};
use super::marks::Marks;
use super::stamp::Stamp;
use crate::git;
use crate::os::parallel;
use crate::os::resolved_path::can_change;
use crate::sandbox::search::walk::{DIRECTORY_COST, is_kernel_filesystem};

/// The bulk of a git directory, beside `objects`.
const GIT_DATA: [&str; 4] = [git::GUARD_DIRECTORY, "lfs", "logs", "refs"];
/// The most memory that one index takes: some three million directories.
const MAX_BYTES: usize = 512 << 20;
/// The kernel takes a path of 4,096 bytes, and fence puts others in front of some.
const MAX_PATH: usize = 3_000;
/// How many directories are listed before their results are stored.
const BATCH: usize = 8_192;
const DIRECTORIES_PER_THREAD: usize = 16;

struct Refresh<'a> {
    root: &'a Path,
    top: BorrowedFd<'a>,
    links: Links,
    old: &'a TreeIndex,
    /// For each node of `old`.
    reusable: Vec<bool>,
    /// For each new node, the same directory in `old`.
    earlier: Vec<Option<usize>>,
    has_reused: bool,
    scan: Scan,
}

impl TreeIndex {
    pub fn refresh(&self, root: &Path, links: Links) -> Scan {
        self.refresh_where(root, links, None)
    }

    /// With `changed`, takes every other directory to be as it was.
    pub fn refresh_where(&self, root: &Path, links: Links, changed: Option<&Changed>) -> Scan {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let top = match rustix::fs::open(root, flags, Mode::empty()) {
            Ok(top) => top,
            Err(error) => {
                let mut scan = Scan::default();
                scan.note_failure(root, error);
                return scan;
            }
        };
        let unchanged = match changed {
            Some(changed) => self.unchanged_given(top.as_fd(), root, changed),
            None => self.unchanged(top.as_fd()),
        };
        let mut refresh = Refresh {
            root,
            top: top.as_fd(),
            links,
            old: self,
            reusable: self.reusable(unchanged, links),
            earlier: Vec::with_capacity(self.nodes.len()),
            has_reused: false,
            scan: Scan::default(),
        };
        refresh.walk();
        if refresh.has_reused && refresh.scan.index.has_unexplained_link(self) {
            return Self::default().refresh(root, links);
        }
        refresh.scan
    }

    fn bytes(&self) -> usize {
        size_of_val(&self.nodes[..]) + size_of_val(&self.links[..]) + self.text.len()
    }
}

impl Refresh<'_> {
    fn walk(&mut self) {
        let index = &mut self.scan.index;
        index.nodes.reserve(self.old.nodes.len());
        index.text.reserve(self.old.text.len());
        let mut root = Node::zeroed();
        if self.root.iter().any(|part| part == ".git") {
            root.place = Place::GIT;
        }
        index.nodes.push(root);
        self.earlier.push((!self.old.nodes.is_empty()).then_some(0));

        let mut done = 0;
        while done < self.scan.index.nodes.len() {
            let batch = done..self.scan.index.nodes.len().min(done + BATCH);
            done = batch.end;
            let changed = Vec::from_iter(batch.clone().filter(|&it| self.to_reuse(it).is_none()));
            let index = &self.scan.index;
            let list = |&node: &usize| {
                let path = index.path(&index.nodes[node]);
                Some(listing::list(self.top, path, self.links))
            };
            let listings = parallel::map(&changed, DIRECTORIES_PER_THREAD, list);
            let mut listings = listings.into_iter().flatten();
            for node in batch {
                if let Some(old) = self.to_reuse(node) {
                    self.reuse(node, &self.old.nodes[old]);
                } else if let Some(listing) = listings.next() {
                    self.store(node, listing);
                }
                if self.scan.index.bytes() > MAX_BYTES {
                    self.scan.unfinished.push(self.root.into());
                    return;
                }
            }
        }
    }

    fn to_reuse(&self, node: usize) -> Option<usize> {
        self.earlier[node].filter(|&old| self.reusable[old])
    }

    fn reuse(&mut self, node: usize, earlier: &Node) {
        let old = self.old;
        self.has_reused = true;
        let new = &mut self.scan.index.nodes[node];
        new.stamp = earlier.stamp;
        new.marks = earlier.marks;
        new.cost = earlier.cost;
        let links = old.links[earlier.links.range()].iter();
        self.add_links(node, links.map(|it| (&old.text[it.name.range()], *it)));
        self.add_children(
            node,
            old.children(earlier).map(|(name, it)| (name, Some(it))),
        );
    }

    fn store(&mut self, node: usize, listing: Result<Listing, Errno>) {
        let index = &self.scan.index;
        let directory = joined(self.root, as_path(index.path(&index.nodes[node])));
        let mut listing = match listing {
            Ok(listing) => listing,
            Err(error) => return self.scan.note_failure(&directory, error),
        };
        if index.nodes[node].place.is_git_data() {
            listing.marks = Marks::default();
        }
        if directory.as_os_str().len() > MAX_PATH {
            self.close_if_needed(&directory, &mut listing);
        }
        if node == 0 {
            let names = &mut listing.subdirectories;
            names.retain(|name| !is_kernel_filesystem(&self.root.join(as_path(name))));
        }

        let old = self.old;
        let earlier = self.earlier[node].map(|it| &old.nodes[it]);
        let cost = listing.entries + DIRECTORY_COST;
        if listing.stamp != Stamp::NONE && earlier.is_none_or(|it| it.stamp != listing.stamp) {
            self.scan.unsaved += cost;
        }
        let new = &mut self.scan.index.nodes[node];
        new.stamp = listing.stamp;
        new.marks = listing.marks;
        new.cost = cost.try_into().unwrap_or(u32::MAX);
        self.add_links(
            node,
            listing.links.iter().map(|(name, it)| (&name[..], *it)),
        );
        let known = HashMap::<_, _>::from_iter(earlier.into_iter().flat_map(|it| old.children(it)));
        let names = listing.subdirectories.iter().map(|name| &name[..]);
        self.add_children(node, names.map(|name| (name, known.get(name).copied())));
    }

    /// Nothing can be mounted at so long a path, so a directory above it is closed instead.
    fn close_if_needed(&mut self, directory: &Path, listing: &mut Listing) {
        let marks = std::mem::take(&mut listing.marks);
        let links = std::mem::take(&mut listing.links);
        listing.stamp = Stamp::NONE;
        if marks.has_listed_name() || marks.has_dot_git() || marks.is_git_dir() || !links.is_empty()
        {
            let mut above = directory.ancestors();
            let nearest = above.find(|it| it.as_os_str().len() <= MAX_PATH);
            self.scan.locked.extend(nearest.map(Into::into));
        }
    }

    fn add_links<'n>(&mut self, node: usize, named: impl Iterator<Item = (&'n [u8], Link)>) {
        let TreeIndex { nodes, links, text } = &mut self.scan.index;
        let first = links.len();
        for (name, link) in named {
            let start = text.len();
            text.extend_from_slice(name);
            links.push(Link {
                name: Span::new(start..text.len()),
                ..link
            });
        }
        nodes[node].links = Span::new(first..links.len());
    }

    /// Adds the subdirectories with these names, each with its node in the old index.
    fn add_children<'n>(
        &mut self,
        node: usize,
        children: impl Iterator<Item = (&'n [u8], Option<usize>)>,
    ) {
        let TreeIndex { nodes, text, .. } = &mut self.scan.index;
        let parent = nodes[node];
        let first = nodes.len();
        for (name, earlier) in children {
            let place = place_of(name, &parent);
            if place.is_git_data() && self.links == Links::Ignored {
                continue;
            }
            if text.len() > MAX_BYTES {
                nodes[node].stamp = Stamp::NONE;
                break;
            }
            let start = text.len();
            if node != 0 {
                text.extend_from_within(parent.path.range());
                text.push(b'/');
            }
            text.extend_from_slice(name);
            nodes.push(Node {
                path: Span::new(start..text.len()),
                place,
                ..Node::zeroed()
            });
            // What was listed as git's data has no marks.
            let is_alike = |&it: &usize| self.old.nodes[it].place == place;
            self.earlier.push(earlier.filter(is_alike));
        }
        nodes[node].children = Span::new(first..nodes.len());
    }
}

fn place_of(name: &[u8], parent: &Node) -> Place {
    if parent.place == Place::WORKING_TREE && name == b".git" {
        Place::GIT
    } else if parent.place != Place::GIT || !parent.marks.is_git_dir() {
        parent.place
    } else if name == b"objects" {
        Place::GIT_OBJECTS
    } else if GIT_DATA.iter().any(|data| name == data.as_bytes()) {
        Place::GIT_DATA
    } else {
        Place::GIT
    }
}

impl Scan {
    fn note_failure(&mut self, directory: &Path, error: Errno) {
        match error {
            // It has gone since its parent was listed, or is a mount that has lost its server.
            Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::NOTCONN | Errno::STALE => {}
            Errno::ACCESS | Errno::PERM => {
                let mut above = directory.ancestors();
                let usable = above.find(|it| it.as_os_str().len() <= MAX_PATH);
                self.locked
                    .extend(usable.filter(|it| can_change(it)).map(Into::into));
            }
            _ => self.unfinished.push(directory.into()),
        }
    }
}
