//! Which paths of a copy git ignores, and which it tracks.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::SystemTime;

use bstr::{BStr, BString, ByteSlice};
use gix_ignore::Search;
use gix_ignore::glob::pattern::Case;
use gix_index::State;
use gix_index::entry::Flags;

use super::repositories::{Repositories, Repository};
use super::sides::Sides;
use crate::os::directory::MAX_FILE;

const LARGEST_INDEX: u64 = 1 << 30;

/// Whose `.gitignore` files count.
#[derive(Clone, Copy, PartialEq)]
pub enum Whose {
    /// Those of the start, so that a rule which the job adds hides nothing from a review.
    Users,
    Jobs,
}

pub struct Ignored<'a> {
    sides: &'a Sides<'a>,
    repositories: Repositories<'a>,
    whose: Whose,
    /// By the directory whose rules they are.
    rules: RefCell<HashMap<PathBuf, Search>>,
    /// By their working tree.
    indexes: RefCell<HashMap<PathBuf, Rc<Indexes>>>,
}

/// Each is `None` if it cannot be read.
struct Indexes {
    users: Option<State>,
    jobs: Option<State>,
}

impl<'a> Ignored<'a> {
    pub fn new(sides: &'a Sides<'a>, repositories: Repositories<'a>, whose: Whose) -> Self {
        Self {
            sides,
            repositories,
            whose,
            rules: RefCell::default(),
            indexes: RefCell::default(),
        }
    }

    /// The outermost ignored path at or above `path`, in its repository. `None` if `path` is tracked.
    pub fn root_of<'p>(&self, path: &'p Path, is_directory: bool) -> Option<&'p Path> {
        let repository = self.repositories.around(path).next();
        let repository = repository.filter(|_| !self.is_tracked(path, path))?;
        let inside = path.ancestors().take_while(|it| *it != repository.tree);
        let ignored = inside.filter(|it| self.matches(it, is_directory || *it != path));
        ignored.last()
    }

    /// Whether a rule matches `path` itself. The caller knows of the directories above it.
    pub fn matches(&self, path: &Path, is_directory: bool) -> bool {
        let Some(repository) = self.repositories.around(path).next() else {
            return false;
        };
        let mut rules = self.rules.borrow_mut();
        for directory in path.ancestors().skip(1) {
            if !rules.contains_key(directory) {
                rules.insert(directory.into(), self.rules_of(&repository, directory));
            }
            let relative = relative(path, directory);
            let found = rules[directory].pattern_matching_relative_path(
                relative,
                Some(is_directory),
                Case::Sensitive,
            );
            if let Some(found) = found {
                return !found.pattern.is_negative();
            }
            if directory == repository.tree {
                break;
            }
        }
        false
    }

    fn rules_of(&self, repository: &Repository, directory: &Path) -> Search {
        let mut texts = Vec::new();
        if directory == repository.tree {
            let files = repository.exclude_files.iter();
            texts.extend(files.filter(|file| file.is_file()).flat_map(fs::read));
        }
        let file = directory.join(".gitignore");
        texts.extend(match self.whose {
            Whose::Users => self.sides.base.bytes(&file, MAX_FILE),
            Whose::Jobs => self.jobs_bytes(&file, MAX_FILE),
        });
        let mut search = Search::default();
        for text in texts {
            // It fails only for a root, and there is none.
            let _ = search.add_patterns_buffer(&text, "", None, Default::default());
        }
        search
    }

    /// Whether the repository that ignores `root` tracks `path`, or anything below it. No rule ignores such
    /// a file. Under the user's rules, either side's index counts.
    pub fn is_tracked(&self, path: &Path, root: &Path) -> bool {
        let Some((indexes, relative)) = self.indexes_for(path, root) else {
            return false;
        };
        let has_path = |index: &State| {
            index.entry_index_by_path(relative).is_ok() || index.path_is_directory(relative)
        };
        match (&indexes.jobs, self.whose) {
            (Some(jobs), Whose::Jobs) => has_path(jobs),
            (jobs, _) => jobs.iter().chain(&indexes.users).any(has_path),
        }
    }

    /// Whether the job's sparse checkout leaves out `path`, or something below it. To git, that is no
    /// deletion.
    pub fn is_left_out_by_job(&self, path: &Path) -> bool {
        let Some((indexes, relative)) = self.indexes_for(path, path) else {
            return false;
        };
        let Some(index) = &indexes.jobs else {
            return false;
        };
        let as_directory = |name: &[u8]| BString::from([name, b"/"].concat());
        // A sparse index has one entry for a whole directory.
        let above = relative.find_iter("/");
        let above = above.filter_map(|end| index.entry_by_path(relative[..=end].as_bstr()));
        let below = index.prefixed_entries(as_directory(relative).as_bstr());
        let mut entries = above
            .chain(index.entry_by_path(relative))
            .chain(below.into_iter().flatten());
        entries.any(|entry| entry.flags.contains(Flags::SKIP_WORKTREE))
    }

    /// Those of the repository that `root` is in, and the name that `path` has there.
    fn indexes_for<'p>(&self, path: &'p Path, root: &Path) -> Option<(Rc<Indexes>, &'p BStr)> {
        let repository = self.repositories.around(root).next()?;
        let mut known = self.indexes.borrow_mut();
        let indexes = known
            .entry(repository.tree.clone())
            .or_insert_with(|| self.indexes_of(&repository).into());
        Some((indexes.clone(), relative(path, &repository.tree)))
    }

    fn jobs_bytes(&self, file: &Path, most: u64) -> Option<Vec<u8>> {
        self.sides.jobs.content(file).ok()?.bytes(most).ok()
    }

    fn indexes_of(&self, repository: &Repository) -> Indexes {
        let path = repository.git_dir.join("index");
        let options = gix_index::decode::Options {
            thread_limit: Some(1),
            alloc_limit_bytes: Some(LARGEST_INDEX as usize),
            ..Default::default()
        };
        let users = gix_index::File::at(&path, repository.hash, true, options);
        let jobs = self.jobs_bytes(&path, LARGEST_INDEX).and_then(|bytes| {
            let time = SystemTime::UNIX_EPOCH.into();
            let (index, _) = State::from_bytes(&bytes, time, repository.hash, options).ok()?;
            Some(index)
        });
        let users = users.ok().map(State::from);
        Indexes { users, jobs }
    }
}

fn relative<'a>(path: &'a Path, directory: &Path) -> &'a BStr {
    let relative = path.strip_prefix(directory).unwrap_or(path);
    BStr::new(relative.as_os_str().as_bytes())
}
