//! Says whether what a job wrote in its own version of the home lasts. Does no I/O.

use std::collections::BTreeSet;
use std::ops::Bound;
use std::path::{Path, PathBuf};

use fence_core::policy::Context;

use super::places::{Places, is_plain};
use crate::held::protected_list;
use crate::sandbox::agents::spec::{HomeTable, Names};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    /// Cache or state, which the project's next run gets.
    State,
    /// What the user or another program may read as an instruction. It lasts for one run.
    Settings,
    /// Settings whose change is not worth a word.
    Passing,
    /// A directory that may hold any of those.
    Mixed,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    Directory,
    Other,
}

/// All paths are real ones.
#[derive(Default)]
pub struct Roles {
    home: Option<PathBuf>,
    config: Option<PathBuf>,
    caches: BTreeSet<PathBuf>,
    settings: BTreeSet<PathBuf>,
    passing: BTreeSet<PathBuf>,
    state_names: Names,
}

impl Roles {
    pub(super) fn new(table: HomeTable, places: &Places, context: &Context) -> Self {
        let caches = BTreeSet::from_iter(places.caches.iter().map(|cache| cache.real.clone()));
        let protected = protected_list::all_entries().map(|(name, _)| Path::new(name));
        let in_home = table.settings.iter().map(PathBuf::as_path).chain(protected);
        let mut settings = BTreeSet::from_iter(in_home.filter_map(|it| places.in_home(it)));
        let mut passing = BTreeSet::new();
        for (real, base) in [(&places.config, &table.config), (&places.data, &table.data)] {
            if let Some(real) = real {
                settings.extend(base.settings.iter().map(|inside| real.join(inside)));
                passing.extend(base.passing.iter().map(|inside| real.join(inside)));
            }
        }
        for cache in &places.caches {
            settings.extend(cache.spec.settings.iter().map(|it| cache.real.join(it)));
        }
        for directory in std::env::split_paths(context.variable("PATH").unwrap_or_default()) {
            if let Some(home) = &context.home
                && let Ok(inside) = directory.strip_prefix(home)
                && inside.file_name().is_some()
                && let Some(real) = places.in_home(inside)
                && !caches.iter().any(|cache| real.starts_with(cache))
            {
                settings.insert(real);
            }
        }
        Self {
            home: places.home.clone(),
            config: places.config.clone(),
            caches,
            settings,
            passing,
            state_names: table.state,
        }
    }

    pub(super) fn add_settings(&mut self, path: PathBuf) {
        self.settings.insert(path);
    }

    /// The role of the directory at the top of an overlay.
    pub fn of_top(&self, directory: &Path) -> Role {
        let listed = directory.ancestors().find_map(|above| self.listed(above));
        listed.unwrap_or(Role::Mixed)
    }

    /// The role of what the job has at `path`, in a directory with the role `above`.
    pub fn of(&self, path: &Path, above: Role, jobs: Shape, users: Option<Shape>) -> Role {
        let is_directory = jobs == Shape::Directory;
        let leads_to_cache = has_at_or_below(&self.caches, path);
        // A symlink could stand for all that is below it.
        let is_in_the_way = !is_directory && (leads_to_cache || self.has_settings_in(path));
        if is_in_the_way || users.is_some_and(|users| users != jobs) {
            return Role::Settings;
        }
        if let Some(role) = self.listed(path) {
            return role;
        }
        if above != Role::Mixed || leads_to_cache {
            return above;
        }
        let parent = path.parent();
        let is_in_home = parent == self.home.as_deref();
        let is_in_config = parent == self.config.as_deref();
        let is_below_config = self.config.as_ref().is_some_and(|it| path.starts_with(it));
        let name = path.file_name().unwrap_or_default();
        if is_in_home && is_plain(path) {
            Role::Settings
        } else if self.state_names.contains(name) {
            Role::State
        } else if users == Some(Shape::Directory) {
            Role::Mixed
        } else if users.is_some() {
            Role::Settings
        } else if is_in_home || is_in_config {
            // A new directory here is a new tool's.
            if is_directory {
                Role::State
            } else {
                Role::Settings
            }
        } else if is_below_config {
            Role::Settings
        } else {
            Role::State
        }
    }

    /// Whether a path at or below `directory` is listed as settings.
    pub fn has_settings_in(&self, directory: &Path) -> bool {
        has_at_or_below(&self.settings, directory)
    }

    pub fn has_passing_in(&self, directory: &Path) -> bool {
        has_at_or_below(&self.passing, directory)
    }

    fn listed(&self, path: &Path) -> Option<Role> {
        if self.settings.contains(path) {
            Some(Role::Settings)
        } else if self.passing.contains(path) {
            Some(Role::Passing)
        } else {
            self.caches.contains(path).then_some(Role::State)
        }
    }
}

fn has_at_or_below(paths: &BTreeSet<PathBuf>, top: &Path) -> bool {
    let mut from_top = paths.range::<Path, _>((Bound::Included(top), Bound::Unbounded));
    from_top.next().is_some_and(|path| path.starts_with(top))
}
