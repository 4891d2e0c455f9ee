//! Which paths of a copy git ignores, by the user's rules.
//!
//! Each `.gitignore` is read from the base, so a rule that the job adds hides nothing from a review.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use bstr::BStr;
use gix_ignore::Search;
use gix_ignore::glob::pattern::Case;
use gix_index::State;

use super::repositories::{Repositories, Repository};
use super::sides::Sides;
use crate::os::directory::MAX_FILE;

const LARGEST_INDEX: u64 = 1 << 30;

pub struct Ignored<'a> {
    sides: &'a Sides<'a>,
    repositories: Repositories<'a>,
    /// By the directory whose rules they are.
    rules: RefCell<HashMap<PathBuf, Search>>,
    /// The user's index and the job's, by their working tree.
    indexes: RefCell<HashMap<PathBuf, Vec<State>>>,
}

impl<'a> Ignored<'a> {
    pub fn new(sides: &'a Sides<'a>, repositories: Repositories<'a>) -> Self {
        Self {
            sides,
            repositories,
            rules: RefCell::default(),
            indexes: RefCell::default(),
        }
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
        texts.extend(
            self.sides
                .base
                .bytes(&directory.join(".gitignore"), MAX_FILE),
        );
        let mut search = Search::default();
        for text in texts {
            // It fails only for a root, and there is none.
            let _ = search.add_patterns_buffer(&text, "", None, Default::default());
        }
        search
    }

    /// Whether the user or the job tracks `path`, or anything below it. No rule ignores such a file.
    pub fn is_tracked(&self, path: &Path) -> bool {
        let Some(repository) = self.repositories.around(path).next() else {
            return false;
        };
        let mut indexes = self.indexes.borrow_mut();
        let indexes = indexes
            .entry(repository.tree.clone())
            .or_insert_with(|| self.indexes_of(&repository));
        let relative = relative(path, &repository.tree);
        indexes.iter().any(|index| {
            index.entry_index_by_path(relative).is_ok() || index.path_is_directory(relative)
        })
    }

    fn indexes_of(&self, repository: &Repository) -> Vec<State> {
        let path = repository.git_dir.join("index");
        let options = gix_index::decode::Options {
            thread_limit: Some(1),
            alloc_limit_bytes: Some(LARGEST_INDEX as usize),
            ..Default::default()
        };
        let users = gix_index::File::at(&path, repository.hash, true, options);
        let jobs = self.sides.jobs.content(&path);
        let jobs = jobs.and_then(|content| content.bytes(LARGEST_INDEX)).ok();
        let jobs = jobs.and_then(|bytes| {
            let time = SystemTime::UNIX_EPOCH.into();
            let (index, _) = State::from_bytes(&bytes, time, repository.hash, options).ok()?;
            Some(index)
        });
        users.map(State::from).into_iter().chain(jobs).collect()
    }
}

fn relative<'a>(path: &'a Path, directory: &Path) -> &'a BStr {
    let relative = path.strip_prefix(directory).unwrap_or(path);
    BStr::new(relative.as_os_str().as_bytes())
}
