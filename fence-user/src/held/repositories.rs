//! What a review needs to know of the user's repositories in a project. Each is read once, when a
//! change first asks for it, and never from the job's copy.

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use fence_core::policy::Context;
use gix_hash::Kind;

use super::base::Base;
use super::git::Hash;
use super::protected_list;
use crate::git::{self, Config, Global};
use crate::os::resolved_path::ResolvedPath;

pub struct Repositories<'a> {
    project: &'a Path,
    base: &'a Base,
    context: &'a Context,
    global: OnceCell<Global>,
    by_tree: RefCell<HashMap<PathBuf, Option<Rc<Repository>>>>,
}

pub struct Repository {
    pub tree: PathBuf,
    pub git_dir: PathBuf,
    pub hash: Kind,
    /// The files with ignore rules for the whole tree, the weakest first.
    pub exclude_files: Vec<PathBuf>,
    /// The hook directories and included files that its configuration names, whether they exist or not.
    pub executed: Vec<PathBuf>,
}

impl<'a> Repositories<'a> {
    pub fn new(project: &'a Path, base: &'a Base, context: &'a Context) -> Self {
        Self {
            project,
            base,
            context,
            global: OnceCell::new(),
            by_tree: RefCell::default(),
        }
    }

    /// The repositories that `path` is in, innermost first.
    pub fn around(&self, path: &Path) -> impl Iterator<Item = Rc<Repository>> {
        let above = path.ancestors().skip(1);
        let above = above.take_while(|tree| tree.starts_with(self.project));
        above.filter_map(|tree| self.at(tree))
    }

    fn at(&self, tree: &Path) -> Option<Rc<Repository>> {
        if let Some(known) = self.by_tree.borrow().get(tree) {
            return known.clone();
        }
        let has_git = tree == self.project || self.base.node(&tree.join(".git")).is_some();
        let found = has_git.then(|| self.read(tree)).flatten().map(Rc::new);
        self.by_tree.borrow_mut().insert(tree.into(), found.clone());
        found
    }

    fn read(&self, tree: &Path) -> Option<Repository> {
        let git_dir = ResolvedPath::of(&git::git_dir(tree)?).end;
        let global = self.global.get_or_init(|| Global::read(self.context));
        let home = self.context.home.as_deref();
        let config = Config::of_repository(&git_dir, home);
        let settings = config.settings();

        let named = settings.values("core", "excludesfile").pop();
        let named = named.or_else(|| global.settings.values("core", "excludesfile").pop());
        let users_rules = match named {
            Some(named) => match (named.strip_prefix("~/"), home) {
                (Some(rest), Some(home)) => Some(home.join(rest)),
                _ => Some(tree.join(named)),
            },
            None => {
                let set = self.context.variable("XDG_CONFIG_HOME").map(PathBuf::from);
                let directory = set.or_else(|| Some(home?.join(".config")));
                directory.map(|directory| directory.join("git/ignore"))
            }
        };
        let own_rules = git::common_dir(&git_dir).join("info/exclude");

        let mut executed = [&config.files[..], &global.paths.files].concat();
        for hooks in config.hooks.iter().chain(&global.paths.hooks) {
            executed.push(protected_list::scripts_of(&tree.join(hooks)).into());
        }
        Some(Repository {
            tree: tree.into(),
            git_dir,
            hash: Hash::of(&settings).kind(),
            exclude_files: users_rules.into_iter().chain([own_rules]).collect(),
            executed: Vec::from_iter(executed.iter().map(|it| ResolvedPath::of(it).end)),
        })
    }
}
