//! Which directories git ignores. That decides only whether one may be shared, so a rule that cannot
//! be read costs time and nothing else.

use std::cell::OnceCell;
use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use fence_core::policy::Context;
use gix_ignore::glob::pattern::Case;

use crate::git;
use crate::os::directory::Directory;
use crate::os::resolved_path::real_path;

pub const IGNORE_FILE: &str = ".gitignore";

/// The rules in force in one directory.
#[derive(Clone, Default)]
pub struct Rules {
    innermost: Option<Rc<Patterns>>,
    repository: Option<Rc<Repository>>,
}

/// The patterns of one file.
struct Patterns {
    /// The directory that they are relative to.
    base: PathBuf,
    search: gix_ignore::Search,
    outer: Option<Rc<Patterns>>,
}

struct Repository {
    tree: PathBuf,
    git_dir: PathBuf,
    /// The directories that have something in the index. `None` if that cannot be read.
    with_tracked: OnceCell<Option<HashSet<PathBuf>>>,
}

impl Rules {
    /// The rules that `directory` gets from the repository around it.
    pub fn above(directory: &Path, user: &UserRules) -> Self {
        let Some(tree) = git::tree_of(directory) else {
            return Self::default();
        };
        let between = directory.ancestors().skip(1);
        let between = Vec::from_iter(between.take_while(|it| it.starts_with(tree)));
        let outermost_first = between.into_iter().rev();
        outermost_first.fold(Self::of_tree(tree, user), Self::entering)
    }

    /// The rules of a working tree, before its own `.gitignore`.
    pub fn of_tree(tree: &Path, user: &UserRules) -> Self {
        let Some(git_dir) = git::git_dir(tree) else {
            return Self::default();
        };
        let exclude = git::common_dir(&git_dir).join("info/exclude");
        let repository = Repository {
            tree: tree.into(),
            git_dir,
            with_tracked: OnceCell::new(),
        };
        let rules = Self {
            innermost: None,
            repository: Some(repository.into()),
        };
        rules.with(tree, &user.0).with(tree, &read(&exclude))
    }

    /// These rules, and those of the `.gitignore` in `directory`.
    pub fn entering(self, directory: &Path) -> Self {
        let text = Directory::open(directory).and_then(|it| it.read(IGNORE_FILE));
        self.with(directory, &text.unwrap_or_default())
    }

    fn with(mut self, base: &Path, text: &[u8]) -> Self {
        let mut search = gix_ignore::Search::default();
        let added = search.add_patterns_buffer(text, IGNORE_FILE, None, Default::default());
        if added.is_ok() && !text.is_empty() {
            let patterns = Patterns {
                base: base.into(),
                search,
                outer: self.innermost.take(),
            };
            self.innermost = Some(patterns.into());
        }
        self
    }

    pub fn ignore(&self, path: &Path, kind: std::fs::FileType) -> bool {
        let mut files = std::iter::successors(self.innermost.as_ref(), |it| it.outer.as_ref());
        let verdict = files.find_map(|file| {
            let relative = path.strip_prefix(&file.base).ok()?.as_os_str().as_bytes();
            let found = file.search.pattern_matching_relative_path(
                relative.into(),
                Some(kind.is_dir()),
                Case::Sensitive,
            );
            Some(!found?.pattern.is_negative())
        });
        verdict.unwrap_or(false)
    }

    /// Whether `directory` is a submodule or holds a tracked file, for all that is known.
    pub fn may_track_in(&self, directory: &Path) -> bool {
        self.repository.as_ref().is_some_and(|repository| {
            let known = repository.with_tracked.get_or_init(|| repository.read());
            known.as_ref().is_none_or(|it| it.contains(directory))
        })
    }
}

impl Repository {
    fn read(&self) -> Option<HashSet<PathBuf>> {
        let mut directories = HashSet::new();
        let file = self.git_dir.join("index");
        if !file.is_file() {
            return Some(directories);
        }
        let index = git::read_index(&file).ok()?;
        for entry in index.entries() {
            let path = self.tree.join(OsStr::from_bytes(entry.path(&index)));
            let is_directory = entry.mode.is_submodule() || entry.mode.is_sparse();
            for directory in path.ancestors().skip(usize::from(!is_directory)) {
                if directories.contains(directory) {
                    break;
                }
                directories.insert(directory.to_owned());
            }
        }
        Some(directories)
    }
}

/// The text of the user's `core.excludesFile`.
pub struct UserRules(Vec<u8>);

impl UserRules {
    pub fn read(global: &git::Global, context: &Context) -> Self {
        let home = context.home.clone().unwrap_or_default();
        let named = global.settings.values("core", "excludesfile").pop();
        let file = match (named, context.variable("XDG_CONFIG_HOME")) {
            (Some(named), _) => home.join(named.trim_start_matches("~/")),
            (None, Some(config)) => Path::new(config).join("git/ignore"),
            (None, None) => home.join(".config/git/ignore"),
        };
        Self(read(&file))
    }
}

fn read(file: &Path) -> Vec<u8> {
    let read = || {
        let real = real_path(file)?;
        let (directory, name) = Directory::around(&real).ok()?;
        directory.read(name).ok()
    };
    read().unwrap_or_default()
}
