//! Joins git's part of a review to the changed files: the commits, and the settings.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;
use fence_core::policy::Context;

use super::change::{Change, Changes, Class};
use super::git;
use super::git::settings::{Keys, SettingsFile, is_settings_file};
use super::selection::Selection;
use super::sides::Sides;
use super::store::Held;
use crate::git::Global;

pub struct GitChanges<'a> {
    pub commits: git::Review<'a>,
    /// Each has at least one changed key.
    pub settings: Vec<ChangedSettings>,
}

pub struct ChangedSettings {
    /// The file as a whole.
    pub change: Change,
    pub file: SettingsFile,
}

impl<'a> GitChanges<'a> {
    pub fn none(held: &'a Held) -> Self {
        Self {
            commits: git::Review::empty(held),
            settings: Vec::new(),
        }
    }

    /// Takes git's configuration files out of `changes`.
    pub fn take_from(
        changes: &mut Changes,
        held: &'a Held,
        sides: &Sides,
        selection: &Selection,
        context: &Context,
    ) -> Result<Self> {
        let is_settings = |it: &mut Change| is_settings_file(&sides.base, &sides.users, &it.path);
        let mut global = None;
        let mut settings = Vec::new();
        for change in changes.list.extract_if(.., is_settings) {
            let global = global.get_or_insert_with(|| Global::read(context));
            let file = SettingsFile::of(held, &sides.base, &change.path, global)?;
            if !file.is_empty() {
                settings.push(ChangedSettings { change, file });
            }
        }

        // A new repository in an ignored directory is as ignored as its files.
        let ignored = changes.list.iter().filter_map(|it| match &it.class {
            Class::Ignored { root } => Some(root.as_path()),
            _ => None,
        });
        let ignored = BTreeSet::from_iter(ignored);
        let is_wanted = |tree: &Path| {
            let root = tree.ancestors().find(|it| ignored.contains(it));
            root.is_none_or(|root| selection.names(tree, root))
        };
        let mut new_trees = changes.new_trees.clone();
        new_trees.retain(|tree| is_wanted(tree));
        new_trees.sort();
        Ok(Self {
            commits: git::Review::open(held, &new_trees)?,
            settings,
        })
    }
}

impl ChangedSettings {
    /// The changes that an apply of `selection` makes.
    pub fn keys(&self, selection: &Selection) -> Keys {
        if selection.takes(&self.change) {
            Keys::All
        } else if selection.covers(&self.change.path) {
            Keys::Harmless
        } else {
            Keys::None
        }
    }
}
