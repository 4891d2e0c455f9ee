//! Finds the repositories of a copy, and whether the job changed each. Runs no git.

use std::io;
use std::path::{Component, Path, PathBuf};

use fence_core::printable::shown;

use super::indexes;
use super::record::{Checkout, Hash, Record};
use super::refs::Refs;
use super::state::{HEAD, INDEX, State, paths_in};
use crate::git::Settings;
use crate::held::store::Held;
use crate::held::tree::{Entry, Tree};
use crate::os::directory::MAX_FILE;

pub const MODULES: &str = "modules";

#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    /// It was copied at the start, or an earlier `fence apply` has made it.
    User,
    /// The job made it.
    Job,
}

pub struct Repository {
    pub record: Record,
    pub origin: Origin,
    pub start: State,
    /// An error if the job left its git directory unreadable.
    pub job: io::Result<State>,
}

impl Repository {
    /// `new_trees` are the directories in which the job has made a `.git` directory.
    pub fn all(held: &Held, new_trees: &[PathBuf]) -> io::Result<Vec<Self>> {
        let mut all = Vec::new();
        for record in Record::all(held)? {
            all.push(Self {
                origin: Origin::User,
                start: record.start(held)?,
                job: read_jobs(held, &record.common),
                record,
            });
        }
        for tree in new_trees {
            add_new(&mut all, held, &tree.join(".git"), Some(tree.clone()));
        }
        let mut next = 0;
        while let Some(repository) = all.get(next) {
            for module in repository.modules(held.files()) {
                add_new(&mut all, held, &module, None);
            }
            next += 1;
        }
        Ok(all)
    }

    /// Whether the job changed a ref, a stash or an index. True if that is not known.
    pub fn is_changed(&self) -> bool {
        let mut checkouts = self.record.checkouts.iter();
        self.has_moved_refs() || checkouts.any(|it| self.has_staged(it))
    }

    /// Its main working tree in the project, or else its git directory.
    pub fn place(&self) -> &Path {
        let checkout = self.record.checkouts.first();
        checkout.map_or(&self.record.common, |it| &it.tree)
    }

    /// The path that a user names to select it.
    pub fn selected_by<'a>(&'a self, held: &'a Held) -> &'a Path {
        let checkout = self.record.checkouts.first();
        checkout.map_or(&held.about.project, |it| &it.tree)
    }

    /// What starts a line about it, unless it is the project's own.
    pub fn prefix(&self, held: &Held) -> String {
        match self.place().strip_prefix(&held.about.project) {
            Ok(inside) if inside == Path::new("") => String::new(),
            inside => format!("{}: ", shown(inside.unwrap_or(self.place()))),
        }
    }

    pub fn has_moved_refs(&self) -> bool {
        let Ok(job) = &self.job else {
            return true;
        };
        if job.has_same_refs(&self.start) || job.get(HEAD).is_none() {
            return false;
        }
        let both = Refs::parse(job).zip(Refs::parse(&self.start));
        self.origin == Origin::Job || both.is_none_or(|(job, start)| job.differs_from(&start))
    }

    /// Whether the job changed what is staged in `checkout`.
    pub fn has_staged(&self, checkout: &Checkout) -> bool {
        let index = checkout.worktree.join(INDEX);
        let jobs = self.job.as_ref().ok().and_then(|job| job.get(&index));
        jobs.is_some() && !indexes::stage_the_same(self.start.get(&index), jobs, self.record.hash)
    }

    /// The git directories of its submodules in the copy.
    fn modules(&self, files: &Tree) -> Vec<PathBuf> {
        let root = Path::new("/");
        let own = self.record.checkouts.iter();
        let own = own.map(|it| self.record.common.join(&it.worktree).join(MODULES));
        let mut ahead = Vec::from_iter(own);
        let mut found = Vec::new();
        while let Some(directory) = ahead.pop() {
            for path in paths_in(files, root, &directory).unwrap_or_default() {
                if has_head(files, &path) {
                    found.push(path);
                } else {
                    ahead.push(path);
                }
            }
        }
        found
    }
}

/// Adds the repository at `common`, unless it is known. A submodule's names its own working tree.
fn add_new(all: &mut Vec<Repository>, held: &Held, common: &Path, tree: Option<PathBuf>) {
    let files = held.files();
    if all.iter().any(|it| it.record.common == common) || !has_head(files, common) {
        return;
    }
    let config = config_in(files, common);
    let claimed = || {
        let tree = normalized(&common.join(config.values("core", "worktree").last()?));
        let has_link = matches!(files.entry(&tree.join(".git")), Ok(Entry::File { .. }));
        let is_in_git = tree.iter().any(|name| name == ".git");
        (has_link && !is_in_git && tree.starts_with(&held.about.project)).then_some(tree)
    };
    let Some(tree) = tree.or_else(claimed) else {
        return;
    };
    let record = Record {
        number: all.last().map_or(0, |last| last.record.number + 1),
        common: common.into(),
        hash: Hash::of(&config),
        checkouts: vec![Checkout {
            tree,
            worktree: PathBuf::new(),
        }],
    };
    all.push(Repository {
        record,
        origin: Origin::Job,
        start: State::default(),
        job: read_jobs(held, common),
    });
}

fn read_jobs(held: &Held, common: &Path) -> io::Result<State> {
    State::read(held.files(), common).or_else(|_| {
        make_readable(held, common);
        State::read(held.files(), common)
    })
}

/// Undoes the job's `chmod` at and below `path`, if the job has ended. What fails shows when it is read.
pub fn make_readable(held: &Held, path: &Path) {
    let files = held.files();
    let mut ahead = Vec::from_iter((!held.is_live()).then(|| path.to_path_buf()));
    while let Some(path) = ahead.pop() {
        let Ok(entry) = files.entry(&path) else {
            continue;
        };
        files.open_to_owner(&path, &entry);
        if entry.is_directory() {
            ahead.extend(paths_in(files, Path::new("/"), &path).unwrap_or_default());
        }
    }
}

pub fn has_head(tree: &Tree, directory: &Path) -> bool {
    matches!(tree.entry(&directory.join(HEAD)), Ok(Entry::File { .. }))
}

/// Empty if the file is missing or does not parse.
pub fn config_in(tree: &Tree, common: &Path) -> Settings {
    let content = tree.content(&common.join("config"));
    let text = content
        .and_then(|it| it.bytes(MAX_FILE))
        .unwrap_or_default();
    Settings::parse(&text).unwrap_or_default()
}

/// `path` without `..`, going by its text alone.
pub fn normalized(path: &Path) -> PathBuf {
    let mut normal = PathBuf::new();
    for component in path.components() {
        match component {
            Component::ParentDir => drop(normal.pop()),
            other => normal.push(other),
        }
    }
    normal
}
