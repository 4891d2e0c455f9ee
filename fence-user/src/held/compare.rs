//! Finds where a store's `files/` differs from its base.

use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;

use super::base::{Node, Record};
use super::change::{Change, Changes, Class, Extent, Skipped, Source, Version};
use super::ignored::Ignored;
use super::selection::Selection;
use super::sides::Sides;
use super::tree::{Entry, is_no_directory, names_in};

/// An ignored directory counts as one change if it has more than this many,
const MOST_IGNORED: usize = 20;
/// or if the job has its own version of this many of the user's names in it.
const MOST_COMPARED: usize = 2000;

/// What to do about a file that the job has closed to its owner.
#[derive(Clone, Copy, PartialEq)]
pub enum Closed {
    /// The job still runs, and would notice.
    Skip,
    Open,
}

pub struct Comparison<'a> {
    pub sides: &'a Sides<'a>,
    /// `None` if the store is no copy of a project.
    pub ignored: Option<Ignored<'a>>,
    pub selection: &'a Selection,
    pub closed: Closed,
}

/// A directory whose entries are yet to be compared.
#[derive(Clone)]
struct Visit<'a> {
    path: PathBuf,
    node: Option<&'a Node>,
    had: Had,
    /// The outermost ignored directory at or above it.
    ignored_root: Option<PathBuf>,
}

/// What the user had at a name that has no record.
#[derive(Clone, Copy, PartialEq)]
enum Had {
    Nothing,
    /// What they have now.
    Shared,
    /// It is not compared.
    Unknown,
}

#[derive(Default)]
struct Found<'a> {
    changes: Changes,
    ahead: Vec<Visit<'a>>,
    /// The ignored directories that were reached, each with its own change.
    ignored: Vec<(Visit<'a>, Change)>,
    compared_with_user: usize,
}

impl<'a> Comparison<'a> {
    /// Each change is ordinary or ignored. Which are protected is decided afterwards.
    pub fn run(&self) -> io::Result<Changes> {
        let mut found = Found::default();
        found.ahead.push(Visit {
            path: "/".into(),
            node: Some(&self.sides.base.root),
            had: Had::Unknown,
            ignored_root: None,
        });
        self.walk(&mut found, |_| false)?;
        let mut changes = found.changes;
        for (visit, itself) in found.ignored {
            let mut inner = self.walk_ignored(visit, itself)?;
            changes.list.append(&mut inner.list);
            changes.skipped.append(&mut inner.skipped);
            changes.new_trees.append(&mut inner.new_trees);
        }
        changes.list.sort_by(|a, b| a.path.cmp(&b.path));
        mark_implied(&mut changes.list);
        Ok(changes)
    }

    fn walk_ignored(&self, visit: Visit<'a>, itself: Change) -> io::Result<Changes> {
        let path = visit.path.clone();
        let node = visit.node;
        let mut found = Found::default();
        found.ahead.push(visit);
        let is_too_much = |found: &Found| {
            found.changes.list.len() > MOST_IGNORED || found.compared_with_user > MOST_COMPARED
        };
        self.walk(&mut found, is_too_much)?;
        let holds_tree = || node.is_some_and(|node| self.holds_tree(&path, node));
        let has_tracked = || holds_tree() || self.is_tracked(&path, &path);
        if is_too_much(&found) && !self.selection.names_within(&path) && !has_tracked() {
            let whole = Change {
                extent: Extent::Tree,
                ..itself
            };
            return Ok(Changes {
                list: vec![whole],
                ..Changes::default()
            });
        }
        self.walk(&mut found, |_| false)?;
        if itself.before != itself.after {
            found.changes.list.push(itself);
        }
        Ok(found.changes)
    }

    fn walk(&self, found: &mut Found<'a>, is_enough: impl Fn(&Found) -> bool) -> io::Result<()> {
        while !is_enough(found)
            && let Some(visit) = found.ahead.pop()
        {
            match self.compare_directory(&visit, found) {
                Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                    found.changes.skipped.push(Skipped::Unreadable(visit.path));
                }
                compared => compared?,
            }
        }
        Ok(())
    }

    fn compare_directory(&self, visit: &Visit<'a>, found: &mut Found<'a>) -> io::Result<()> {
        let jobs = match self.sides.jobs.open(&visit.path, OFlags::DIRECTORY) {
            Err(error) if is_no_directory(&error) => None,
            opened => Some(opened?),
        };
        let unrecorded = match (&jobs, visit.had) {
            (_, Had::Unknown) | (None, Had::Nothing) => Vec::new(),
            (Some(jobs), _) => names_in(jobs)?,
            (None, Had::Shared) => match self.sides.users.list(&visit.path) {
                Err(error) if is_no_directory(&error) => Vec::new(),
                names => names?,
            },
        };
        let recorded = visit.node.map(|node| &node.children);
        for (name, node) in recorded.into_iter().flatten() {
            self.compare_name(visit, jobs.as_ref(), name, Some(node), found)?;
        }
        let is_new = |name: &&OsString| !recorded.is_some_and(|it| it.contains_key(*name));
        for name in unrecorded.iter().filter(is_new) {
            self.compare_name(visit, jobs.as_ref(), name, None, found)?;
        }
        Ok(())
    }

    fn compare_name(
        &self,
        parent: &Visit<'a>,
        jobs: Option<&OwnedFd>,
        name: &OsStr,
        node: Option<&'a Node>,
        found: &mut Found<'a>,
    ) -> io::Result<()> {
        let entry = jobs.map_or(Ok(Entry::Absent), |jobs| Entry::at(jobs, name))?;
        let record = node.and_then(|node| node.record.as_ref());
        // Nearly every name of a project ends here.
        if let (Some(Record::File { stamp: known, .. }), Entry::File { stamp, .. }) =
            (record, &entry)
            && *known == Some(*stamp)
        {
            return Ok(());
        }
        if record.is_none() && entry.is_substitute() {
            return Ok(());
        }
        let path = parent.path.join(name);
        self.open_to_owner(&path, &entry);
        // In a repository, only its own rules count.
        let is_tree = node.is_some_and(|node| self.is_tree(&path, node));
        let mut visit = Visit {
            path: path.clone(),
            node,
            had: Had::Nothing,
            ignored_root: parent.ignored_root.clone().filter(|_| !is_tree),
        };
        let is_shared = record == Some(&Record::Shared) || parent.had == Had::Shared;
        let is_unknown = match record {
            Some(record) => *record == Record::Excluded,
            None => node.is_some() && !is_shared,
        };
        if is_unknown {
            if node.is_some_and(|node| !node.children.is_empty()) {
                visit.had = Had::Unknown;
                found.ahead.push(visit);
            }
            return Ok(());
        }
        if parent.had == Had::Shared && jobs.is_some() && entry == Entry::Absent {
            return Ok(());
        }
        let is_new_repository = name == ".git" && node.is_none() && entry.is_directory();
        if is_new_repository && self.ignored.is_some() && !is_shared {
            found.changes.new_trees.push(parent.path.clone());
            return self.add_hooks(&path, found);
        }

        if entry == Entry::Special {
            found.changes.skipped.push(Skipped::Special(path.clone()));
        }
        let after = Version::of(entry, Source::Job);
        let before = match record {
            None | Some(Record::Shared) if is_shared => {
                found.compared_with_user += 1;
                visit.had = Had::Shared;
                match Version::of(self.sides.users.entry(&path)?, Source::User) {
                    // An overlay's directory need not have the mode of the one below.
                    Version::Directory { .. } if after.is_directory() => after.clone(),
                    version => version,
                }
            }
            record => record.map_or(Version::Absent, Version::recorded),
        };
        let is_same = match self.sides.are_same(&path, &before, &after) {
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                found.changes.skipped.push(Skipped::Unreadable(path));
                return Ok(());
            }
            // The job has just replaced it.
            Err(error) if is_no_directory(&error) => false,
            is_same => is_same?,
        };
        let is_sparse = || self.ignored.iter().any(|it| it.is_left_out_by_job(&path));
        let is_same = is_same || after == Version::Absent && is_sparse();
        let is_directory = before.is_directory() || after.is_directory();
        if is_same && !is_directory {
            return Ok(());
        }

        let is_ignored_root = parent.ignored_root.is_none()
            && !is_tree
            && self
                .ignored
                .as_ref()
                .is_some_and(|ignored| is_shared || ignored.matches(&path, is_directory));
        if is_ignored_root {
            visit.ignored_root = Some(path.clone());
        }
        let class = match visit.ignored_root.clone() {
            Some(root) if is_same || !self.is_tracked(&path, &root) => Class::Ignored { root },
            _ => Class::Ordinary,
        };
        let change = Change {
            path,
            before,
            after,
            class,
            extent: Extent::Itself,
        };
        if is_directory && is_ignored_root {
            found.ignored.push((visit, change));
            return Ok(());
        }
        if is_directory {
            found.ahead.push(visit);
        }
        if !is_same {
            found.changes.list.push(change);
        }
        Ok(())
    }

    /// Whether `path` is the working tree of a repository of the user's, and still is for the job. If the job
    /// has removed or renamed it, its files are as ignored as its directory.
    fn is_tree(&self, path: &Path, node: &Node) -> bool {
        let is_jobs_too = || self.sides.jobs.entry(&path.join(".git"));
        node.children.contains_key(OsStr::new(".git"))
            && is_jobs_too().is_ok_and(|it| it != Entry::Absent)
    }

    fn holds_tree(&self, path: &Path, node: &Node) -> bool {
        let mut inner = node.children.iter();
        self.is_tree(path, node) || inner.any(|(name, it)| self.holds_tree(&path.join(name), it))
    }

    fn is_tracked(&self, path: &Path, ignored_root: &Path) -> bool {
        let mut ignored = self.ignored.iter();
        ignored.any(|it| it.is_tracked(path, ignored_root))
    }

    /// A new repository is rebuilt from its objects, so of its files only the hooks are changes.
    fn add_hooks(&self, git_dir: &Path, found: &mut Found<'a>) -> io::Result<()> {
        let hooks = git_dir.join("hooks");
        let names = self.sides.jobs.list(&hooks).unwrap_or_default();
        for path in names.iter().map(|name| hooks.join(name)) {
            let entry = self.sides.jobs.entry(&path)?;
            self.open_to_owner(&path, &entry);
            let after = Version::of(entry, Source::Job);
            let is_sample = path.extension().is_some_and(|it| it == "sample");
            if !is_sample && matches!(after, Version::File { .. } | Version::Symlink(_)) {
                found.changes.list.push(Change {
                    path,
                    before: Version::Absent,
                    after,
                    class: Class::Ordinary,
                    extent: Extent::Itself,
                });
            }
        }
        Ok(())
    }

    /// If it fails, the path is reported as unreadable when it is opened.
    fn open_to_owner(&self, path: &Path, entry: &Entry) {
        if self.closed == Closed::Open {
            self.sides.jobs.open_to_owner(path, entry);
        }
    }
}

fn mark_implied(sorted: &mut [Change]) {
    for at in 1..sorted.len() {
        let (directory, next) = (&sorted[at - 1], &sorted[at]);
        let is_made_or_removed =
            directory.before == Version::Absent || directory.after == Version::Absent;
        if is_made_or_removed && next.path.starts_with(&directory.path) {
            sorted[at - 1].extent = Extent::Implied;
        }
    }
}
