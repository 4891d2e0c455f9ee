//! Finds the protected paths around some names that have just changed, without a search of every root.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::protected_list::{self, PACKAGES};
use super::protected_paths::{Finder, Found, Search};
use super::tree::{Links, Marks, Scan};
use crate::git::Config;

impl Search {
    /// Looks around each of `names`, and all through each of `trees`. Finds no path that `is_trusted`
    /// refuses, and none that only such a path refers to.
    pub fn near(
        &self,
        names: &BTreeSet<PathBuf>,
        trees: &BTreeSet<PathBuf>,
        global: &Config,
        is_trusted: &(dyn Fn(&Path) -> bool + Sync),
    ) -> Found {
        let mut finder = Finder::new(self, global, is_trusted);
        for path in names.iter().chain(trees) {
            let in_root = path.ancestors().take_while(|it| self.is_in_root(it));
            for (step, directory) in in_root.filter_map(|it| Some((it, it.parent()?))) {
                let is_in_packages = directory.iter().any(|part| part == PACKAGES);
                let name = step.file_name().unwrap_or_default();
                if name == ".git" || !is_in_packages && starts_listed_path(name) {
                    finder.tree(directory, Marks::ALL);
                }
            }
            for directory in path.ancestors().skip(1).take(2).filter(|it| is_git_dir(it)) {
                finder.git_dir(directory, None);
            }
        }
        for tree in trees {
            finder.walk(tree, &Scan::default().index.refresh(tree, Links::Ignored));
        }
        finder.finish()
    }
}

fn starts_listed_path(name: &OsStr) -> bool {
    protected_list::all_entries().any(|(path, _)| Path::new(path).starts_with(name))
}

fn is_git_dir(directory: &Path) -> bool {
    let has = |name| directory.join(name).exists();
    has("HEAD") && (has("commondir") || has("objects") && has("refs"))
}
