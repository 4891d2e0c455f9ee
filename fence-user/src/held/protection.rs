//! Which changes are to protected paths, and why.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use fence_core::policy::Context;

use super::base::{Node, Record};
use super::change::{Change, Class, Version};
use super::dotenv;
use super::protected_list::{self, IN_GIT_DIR, PACKAGES};
use super::repositories::Repositories;
use super::sides::Sides;
use super::store::{About, Mode};
use super::tree::Entry;
use crate::os::directory::MAX_FILE;
use crate::os::resolved_path::ResolvedPath;

const EXECUTED: &str = "other programs execute what is there";
const OF_GIT: &str = "git obeys it";
const NAMED_BY_GIT: &str = "git's configuration names it";
const LINKED_TO: &str = "a protected path is a symlink to it";
const LEADS_TO: &str = "it decides where a protected path leads";
const DOTENV: &str = "aider runs commands that it sets";

pub struct Protection<'a> {
    about: &'a About,
    sides: &'a Sides<'a>,
    repositories: Repositories<'a>,
    uses_aider: bool,
    /// The paths that are protected because another names them or links to them.
    referenced: BTreeMap<PathBuf, String>,
    /// The targets of the user's `.env` symlinks.
    dotenvs: Vec<PathBuf>,
}

impl<'a> Protection<'a> {
    pub fn new(
        about: &'a About,
        sides: &'a Sides<'a>,
        repositories: Repositories<'a>,
        context: &Context,
    ) -> Self {
        let mut protection = Self {
            about,
            sides,
            repositories,
            uses_aider: dotenv::uses_aider(context),
            referenced: sides.base.protected.clone(),
            dotenvs: Vec::new(),
        };
        if about.mode == Mode::Copy {
            protection.follow(symlinks_in(&sides.base.root));
        }
        protection
    }

    /// Protects where the user's symlinks lead, if they are protected or on the way to what is.
    fn follow(&mut self, mut links: Vec<PathBuf>) {
        for link in &links {
            if link.ends_with(dotenv::NAME) {
                self.dotenvs.push(ResolvedPath::of(link).end);
            }
            for rest in listed_below(link) {
                self.add_target_of(&link.join(rest));
            }
        }
        // A target may hold further links.
        loop {
            let followed = Vec::from_iter(links.extract_if(.., |it| self.of_path(it).is_some()));
            if followed.is_empty() {
                return;
            }
            for link in followed {
                self.add_target_of(&link);
            }
        }
    }

    fn add_target_of(&mut self, path: &Path) {
        let resolved = ResolvedPath::of(path);
        // A link to the project, or above it, does not make all of it protected.
        if !self.about.project.starts_with(&resolved.end) {
            let known = self.referenced.entry(resolved.end);
            known.or_insert_with(|| LINKED_TO.into());
        }
    }

    /// `None` if the change is not protected.
    pub fn of(&self, change: &Change) -> Option<Class> {
        let path = &change.path;
        if self.about.mode == Mode::Workspace {
            return Some(self.of_held_path(path));
        }
        if let Some(class) = self.of_path(path) {
            return Some(class);
        }
        let is_link = |version| matches!(version, &Version::Symlink(_));
        if (is_link(&change.before) || is_link(&change.after)) && self.is_on_the_way(path) {
            return Some(protected(path, LEADS_TO));
        }
        if self.adds_executed_lines(change) {
            return Some(protected(path, DOTENV));
        }
        self.in_bare_repository(change)
    }

    /// Goes by the path alone.
    pub fn of_path(&self, path: &Path) -> Option<Class> {
        let project = &self.about.project;
        let mut inward = Vec::from_iter(path.ancestors().take_while(|it| it != project));
        inward.reverse();
        let mut is_in_package = false;
        for &above in &inward {
            let parent = above.parent().unwrap_or(above);
            if has_suffix(parent, ".git") && parent.starts_with(project) {
                return Some(protected(above, git_reason(above)));
            }
            let listed = protected_list::all_entries().find(|(name, _)| has_suffix(above, name));
            if let Some((_, reason)) = listed.filter(|_| !is_in_package) {
                return Some(protected(above, reason));
            }
            if let Some(reason) = self.referenced.get(above) {
                return Some(protected(above, reason));
            }
            is_in_package |= above.ends_with(PACKAGES);
        }
        if has_suffix(path, ".git") {
            return Some(protected(path, "it tells git where the repository is"));
        }
        // Of what is outside the project, a copy has only git directories.
        if !path.starts_with(project) {
            return Some(self.of_held_path(path));
        }
        self.repositories.around(path).find_map(|repository| {
            let mut executed = repository.executed.iter();
            let root = executed.find(|it| path.starts_with(it) && !project.starts_with(it))?;
            Some(protected(root, NAMED_BY_GIT))
        })
    }

    /// Whether a commit that changes `path` changes what another program executes. A file in the place
    /// of a directory such as `.claude` may be a symlink.
    pub fn covers_commit_of(&self, path: &Path) -> bool {
        self.of_path(path).is_some() || listed_below(path).next().is_some()
    }

    /// For a path that is held only because it is protected.
    fn of_held_path(&self, path: &Path) -> Class {
        let is_held =
            |it: &&Path| !matches!(self.sides.base.get(it), None | Some(Record::Excluded));
        let root = path.ancestors().filter(is_held).last().unwrap_or(path);
        let listed = protected_list::all_entries().chain(IN_GIT_DIR);
        let mut listed = listed.filter(|(name, _)| has_suffix(root, name));
        let reason = match (listed.next(), self.referenced.get(root)) {
            (Some((_, reason)), _) => reason,
            (None, Some(reason)) => reason.as_str(),
            (None, None) if root.ends_with(dotenv::NAME) => DOTENV,
            (None, None) => EXECUTED,
        };
        protected(root, reason)
    }

    /// Whether a symlink at `path` would give a protected path another meaning.
    fn is_on_the_way(&self, path: &Path) -> bool {
        let is_below = |other: &PathBuf| other.starts_with(path);
        path.ends_with(dotenv::NAME)
            || listed_below(path).next().is_some()
            || self.referenced.keys().chain(&self.dotenvs).any(is_below)
            || (self.repositories.around(path)).any(|it| it.executed.iter().any(is_below))
    }

    fn adds_executed_lines(&self, change: &Change) -> bool {
        let path = &change.path;
        if !path.ends_with(dotenv::NAME) && !self.dotenvs.contains(path) {
            return false;
        }
        let lines = |version| {
            let text = self.sides.bytes(path, version, MAX_FILE).ok()?;
            Some(dotenv::executed_in(&text, self.uses_aider))
        };
        let before = lines(&change.before).unwrap_or_default();
        lines(&change.after).is_none_or(|after| !after.is_subset(&before))
    }

    /// git takes any directory with these files for a repository, whatever its name.
    fn in_bare_repository(&self, change: &Change) -> Option<Class> {
        let project = &self.about.project;
        let has = |directory: &Path, name| {
            let path = directory.join(name);
            let mut sides = [self.sides.jobs, &self.sides.users].into_iter();
            sides.any(|tree| tree.entry(&path).is_ok_and(|entry| entry != Entry::Absent))
        };
        let mut above = change.path.ancestors().take_while(|it| it != project);
        let root = above.find(|above| {
            let is_obeyed = IN_GIT_DIR.iter().any(|(name, _)| has_suffix(above, name))
                || above.ends_with("HEAD") && change.before == Version::Absent;
            is_obeyed
                && above.parent().is_some_and(|git_dir| {
                    has(git_dir, "HEAD") && (has(git_dir, "refs") || has(git_dir, "commondir"))
                })
        })?;
        Some(protected(root, git_reason(root)))
    }
}

fn protected(root: &Path, reason: &str) -> Class {
    Class::Protected {
        root: root.into(),
        reason: reason.into(),
    }
}

fn git_reason(path: &Path) -> &'static str {
    let listed = IN_GIT_DIR.iter().find(|(name, _)| has_suffix(path, name));
    listed.map_or(OF_GIT, |(_, reason)| reason)
}

/// Whether the last names of `path` are `names`, in any case, since some filesystems ignore that.
fn has_suffix(path: &Path, names: &str) -> bool {
    let path = path.as_os_str().as_bytes();
    path.len() > names.len() && {
        let (above, end) = path.split_at(path.len() - names.len());
        above.ends_with(b"/") && end.eq_ignore_ascii_case(names.as_bytes())
    }
}

/// The rest of each entry of the list that starts with the name of `directory`, as for `.claude`.
fn listed_below(directory: &Path) -> impl Iterator<Item = &'static OsStr> {
    protected_list::all_entries().filter_map(|(name, _)| {
        let (first, rest) = name.split_once('/')?;
        has_suffix(directory, first).then_some(OsStr::new(rest))
    })
}

fn symlinks_in(root: &Node) -> Vec<PathBuf> {
    let mut links = Vec::new();
    let mut ahead = vec![(PathBuf::from("/"), root)];
    while let Some((directory, node)) = ahead.pop() {
        for (name, child) in &node.children {
            if let Some(Record::Symlink(_)) = child.record {
                links.push(directory.join(name));
            } else if !child.children.is_empty() {
                ahead.push((directory.join(name), child));
            }
        }
    }
    links
}
