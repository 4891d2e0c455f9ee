//! Finds the protected paths: files that git, editors, agents and shells later execute.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Result, bail};
use fence_core::policy::Context;
use fence_core::printable::shown;
use fence_wire::warden::Changed;

use super::dotenv;
use super::protected_list::{self, IN_GIT_DIR, PACKAGES};
use super::tree::{self, IndexStore, Links, Marks, Scan};
use super::walk::Walk;
use crate::git::{self, Config};
use crate::os::parallel;
use crate::os::path_map::paths_below;
use crate::os::resolved_path::{location, real_path};

/// How many entries of one hidden or read-only directory are checked for hard links.
pub const INSIDE_BUDGET: usize = 5_000;
/// How many directories with a protected name or a repository a thread takes at a time.
const TREES_PER_BATCH: usize = 128;

/// Where to look.
pub struct Search {
    pub project: PathBuf,
    /// Searched recursively.
    pub roots: Vec<PathBuf>,
    /// The paths that the policy lists under `write`, which are exempt from protection.
    pub exempt: BTreeSet<PathBuf>,
    /// More paths to protect: those that the run's agents execute.
    pub executed: Vec<PathBuf>,
    /// The directories that are missing now, but that fence will make before the job starts.
    pub to_be_made: BTreeSet<PathBuf>,
    pub protect_git: bool,
    pub context: Context,
    pub indexes: Mutex<TreeIndexes>,
}

/// What the last search learned of each root.
pub type TreeIndexes = BTreeMap<PathBuf, Scan>;

/// Why a path is protected.
#[derive(Clone, Debug, PartialEq)]
pub enum Kind {
    /// It has this name from the protected list.
    Listed(&'static str),
    GitConfig,
    GitHooks,
    /// A `.git`, `commondir` or `gitdir` file, which belongs to this git directory.
    GitLink(PathBuf),
    /// Another protected path names it, or is a directory that holds this symlink.
    Referenced,
    /// A directory that cannot be listed or is too deep, and so may contain anything.
    Locked,
}

#[derive(Default)]
pub struct Found {
    /// Each of these exists, possibly as a dangling symlink.
    pub paths: BTreeMap<PathBuf, Kind>,
    pub git_dirs: BTreeSet<PathBuf>,
    /// The paths that one of those names, and that do not exist.
    pub missing: BTreeSet<PathBuf>,
    /// Each `.env`, with its lines that execute.
    pub dotenvs: BTreeMap<PathBuf, dotenv::Lines>,
    /// The directories that could not be searched completely.
    pub unfinished: Vec<PathBuf>,
}

pub(super) struct Finder<'a> {
    search: &'a Search,
    global: &'a Config,
    is_trusted: &'a (dyn Fn(&Path) -> bool + Sync),
    trees: BTreeSet<PathBuf>,
    /// Git directories to walk, which may lie outside every root.
    storage: Vec<PathBuf>,
    found: Found,
}

impl Search {
    /// Searches each root to its end. `global` is the user's git configuration.
    pub fn run(&self, global: &Config) -> Found {
        self.run_given(None, global)
    }

    /// `changed` is all that has changed below the roots since the last search, if that is known.
    pub fn run_given(&self, changed: Option<&Changed>, global: &Config) -> Found {
        let mut finder = self.finder(global);
        // Check the roots' ancestors and the home directory too: a root may be inside one of their
        // protected paths, or contain the target of one that is a symlink. And no listing has the
        // directories that are yet to be made.
        let new = self.to_be_made.iter().filter(|path| self.is_in_root(path));
        let around = self.roots.iter().chain(new).flat_map(|it| it.ancestors());
        for directory in around.chain(self.context.home.as_deref()) {
            finder.tree(directory, Marks::ALL);
        }
        let mut storage = std::mem::take(&mut finder.storage);
        storage.retain(|git_dir| !self.is_in_root(git_dir));
        for root in self.roots.iter().chain(&storage) {
            let scan = self.scan(root, changed.filter(|_| self.is_in_root(root)));
            finder.walk(root, &scan);
            self.indexes().insert(root.clone(), scan);
        }
        finder.finish()
    }

    /// Looks only in `directories` of the project, for a caller that has walked it already.
    pub fn run_in(&self, directories: &BTreeSet<&Path>, global: &Config) -> Found {
        let search = Self {
            project: self.project.clone(),
            roots: vec![self.project.clone()],
            exempt: BTreeSet::new(),
            executed: self.executed.clone(),
            to_be_made: BTreeSet::new(),
            protect_git: self.protect_git,
            context: self.context.clone(),
            indexes: Mutex::default(),
        };
        let mut finder = search.finder(global);
        let around = self.project.ancestors().chain(self.context.home.as_deref());
        for directory in around.chain(directories.iter().copied()) {
            finder.tree(directory, Marks::ALL);
        }
        finder.finish()
    }

    /// It starts with the paths that settings name.
    fn finder<'a>(&'a self, global: &'a Config) -> Finder<'a> {
        let mut finder = Finder::new(self, global, &|_| true);
        if self.protect_git {
            let Config { files, hooks, .. } = global;
            for path in files.iter().chain(hooks).filter(|path| path.is_absolute()) {
                finder.add(path, Kind::Referenced);
            }
        }
        for path in &self.executed {
            finder.add(path, Kind::Referenced);
        }
        finder
    }

    /// Keeps the indexes for the next run, in fence's state. Nothing else in a search writes.
    pub fn save_indexes(&self) {
        let Some(state) = self.context.state_dir() else {
            return;
        };
        for (root, scan) in self.indexes().iter_mut() {
            IndexStore::new(&state, root, self.links_in(root)).save(scan);
        }
    }

    pub fn indexes(&self) -> MutexGuard<'_, TreeIndexes> {
        self.indexes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn scan(&self, root: &Path, changed: Option<&Changed>) -> Scan {
        let links = self.links_in(root);
        let last = self.indexes().remove(root);
        if let Some(last) = last {
            let mut scan = last.index.refresh_where(root, links, changed);
            scan.unsaved += last.unsaved;
            return scan;
        }
        let state = self.context.state_dir();
        let saved = state.map(|state| IndexStore::new(&state, root, links).load());
        let links = match links {
            Links::Noted => Links::Rechecked,
            other => other,
        };
        saved.unwrap_or_default().refresh(root, links)
    }

    /// Hard links are looked for in the project and its repository, and in no other `write` path.
    pub(super) fn links_in(&self, root: &Path) -> Links {
        let is_repository = || git::verified_common_dir(&self.project).is_some_and(|it| it == root);
        if root.starts_with(&self.project) || is_repository() {
            Links::Noted
        } else {
            Links::Ignored
        }
    }

    pub fn is_in_root(&self, path: &Path) -> bool {
        self.roots.iter().any(|root| path.starts_with(root))
    }
}

impl Found {
    /// A path keeps the first kind that says more than that it is referenced.
    fn add(&mut self, path: PathBuf, kind: Kind) {
        let known = self.paths.entry(path).or_insert(Kind::Referenced);
        if *known == Kind::Referenced {
            *known = kind;
        }
    }

    fn absorb(&mut self, other: Self) {
        for (path, kind) in other.paths {
            self.add(path, kind);
        }
        self.git_dirs.extend(other.git_dirs);
        self.missing.extend(other.missing);
        self.dotenvs.extend(other.dotenvs);
        self.unfinished.extend(other.unfinished);
    }

    /// A job must not start after a search that may have missed a protected path.
    pub fn ensure_finished(&self) -> Result<()> {
        if let Some(directory) = self.unfinished.first() {
            bail!(
                "cannot search all of {} for protected paths, since it cannot be read or has millions of directories: repair it, or give the job a smaller directory to write in",
                shown(directory)
            );
        }
        Ok(())
    }
}

impl<'a> Finder<'a> {
    pub fn new(
        search: &'a Search,
        global: &'a Config,
        is_trusted: &'a (dyn Fn(&Path) -> bool + Sync),
    ) -> Self {
        Self {
            search,
            global,
            is_trusted,
            trees: BTreeSet::new(),
            storage: Vec::new(),
            found: Found::default(),
        }
    }

    pub fn finish(mut self) -> Found {
        self.follow_links();
        self.found
    }

    pub fn walk(&mut self, root: &Path, scan: &Scan) {
        let trees = scan.index.marked().filter(|(below, marks)| {
            marks.has_dot_git()
                || marks.has_listed_name() && !below.iter().any(|part| part == PACKAGES)
        });
        let trees = trees.map(|(below, marks)| (tree::joined(root, below), marks));
        let trees = Vec::from_iter(trees.filter(|(it, _)| !self.trees.contains(it)));
        let look = |batch: &&[(PathBuf, Marks)]| {
            let mut finder = Finder::new(self.search, self.global, self.is_trusted);
            for (directory, marks) in *batch {
                finder.tree(directory, *marks);
            }
            finder.found
        };
        let batches = Vec::from_iter(trees.chunks(TREES_PER_BATCH));
        for found in parallel::map(&batches, 1, look) {
            self.found.absorb(found);
        }
        // Most git directories have been found from their trees by now.
        for (below, _) in scan.index.marked().filter(|(_, marks)| marks.is_git_dir()) {
            self.git_dir(&tree::joined(root, below), None);
        }
        for directory in &scan.locked {
            self.add(directory, Kind::Locked);
        }
        self.found.unfinished.extend_from_slice(&scan.unfinished);
    }

    /// Adds the protected paths directly in `directory`, and those of its repository.
    pub fn tree(&mut self, directory: &Path, marks: Marks) {
        if !self.trees.insert(directory.into()) {
            return;
        }
        let is_indexed = marks != Marks::ALL;
        // No listing has the directories that are yet to be made.
        let is_listed_whole = || {
            paths_below(&self.search.to_be_made, directory)
                .next()
                .is_none()
        };
        let marks = if !is_indexed && is_listed_whole() {
            Marks::of_directory(directory)
        } else {
            marks
        };
        let listed = protected_list::entries(self.search.protect_git);
        for (name, _) in listed.filter(|(name, _)| marks.may_have(name)) {
            self.add(&directory.join(name), Kind::Listed(name));
        }
        if marks.may_have(dotenv::NAME) {
            self.dotenv(directory.join(dotenv::NAME));
        }
        if !self.search.protect_git {
            return;
        }
        let dot_git = directory.join(".git");
        if !(self.is_trusted)(&dot_git) {
            return;
        }
        let git_dir = git::git_dir(directory);
        if !dot_git.is_dir() {
            self.add(
                &dot_git,
                Kind::GitLink(git_dir.clone().unwrap_or_else(|| dot_git.clone())),
            );
        }
        if let Some(git_dir) = git_dir {
            self.git_dir(&git_dir, Some(directory));
            if !is_indexed && let Some(common) = real_path(&git::common_dir(&git_dir)) {
                self.storage.push(common);
            }
        }
    }

    fn dotenv(&mut self, file: PathBuf) {
        if file.symlink_metadata().is_err() || self.search.exempt.contains(&location(&file)) {
            return;
        }
        let mut homes = self.search.context.homes();
        let uses_aider = homes.any(|home| home.join(".aider").is_dir());
        let lines = dotenv::executed_lines(&file, uses_aider);
        self.found.dotenvs.insert(file, lines);
    }

    pub fn git_dir(&mut self, git_dir: &Path, tree: Option<&Path>) {
        let is_new = self.found.git_dirs.insert(git_dir.into());
        if !self.search.protect_git || !is_new && tree.is_none() {
            return;
        }
        let common = git::common_dir(git_dir);
        if !(self.is_trusted)(&common.join("config")) {
            return;
        }
        let mut directories = vec![git_dir, &common];
        directories.dedup();
        for dir in directories {
            for (name, _) in IN_GIT_DIR {
                let kind = match *name {
                    "config" | "config.worktree" => Kind::GitConfig,
                    "hooks" => Kind::GitHooks,
                    _ => Kind::GitLink(dir.into()),
                };
                self.add(&dir.join(name), kind);
            }
        }
        let config = Config::of_repository(git_dir, self.search.context.home.as_deref());
        for file in &config.files {
            self.add(file, Kind::Referenced);
        }
        let claimed = git::claimed_tree(git_dir, &config);
        let start = tree.or(claimed.as_deref()).unwrap_or(git_dir);
        for hooks in [config.hooks, self.global.hooks.clone()].concat() {
            let hooks = start.join(hooks);
            // husky's hooks run the scripts in the directory above them.
            let scripts = hooks.parent().filter(|_| hooks.ends_with(".husky/_"));
            self.add(scripts.unwrap_or(&hooks), Kind::Referenced);
        }
        if let Some(claimed) = claimed {
            self.tree(&claimed, Marks::ALL);
        }
    }

    /// Adds the symlinks inside protected directories, so that their targets are protected too. A
    /// git hook is often a symlink to a script in the project.
    fn follow_links(&mut self) {
        let mut ahead: Vec<_> = self.found.paths.keys().cloned().collect();
        let mut seen = BTreeSet::new();
        while let Some(path) = ahead.pop() {
            let real = path.is_dir().then(|| real_path(&path)).flatten();
            let Some(directory) = real.filter(|real| seen.insert(real.clone())) else {
                continue;
            };
            // Outside the roots, check only the top level. An editor's directory in the home
            // directory contains whole programs, and its settings are at the top.
            let is_in_root = self.search.is_in_root(&directory);
            let mut walk = Walk::whole(&directory);
            while let Some((inner, entries)) = walk.next_directory() {
                for link in entries.iter().filter(|entry| entry.kind.is_symlink()) {
                    let link = inner.join(&link.name);
                    self.add(&link, Kind::Referenced);
                    if is_in_root {
                        ahead.push(link);
                    }
                }
                walk.descend(&inner, &entries, |name| {
                    is_in_root && name != PACKAGES && !self.search.roots.contains(&inner.join(name))
                });
            }
            if walk.incomplete && is_in_root {
                self.add(&directory, Kind::Locked);
            }
        }
    }

    fn add(&mut self, path: &Path, kind: Kind) {
        let exempt = &self.search.exempt;
        let will_exist = path.symlink_metadata().is_ok() || self.search.to_be_made.contains(path);
        if !will_exist && (kind != Kind::Referenced || path.ends_with("config.worktree"))
            || !exempt.is_empty() && exempt.contains(&location(path))
            || !(self.is_trusted)(path)
        {
            return;
        }
        if !will_exist {
            self.found.missing.insert(path.into());
        } else if !git::is_run_time_file(path) {
            self.found.add(path.into(), kind);
        }
    }
}
