//! A job's changes to one of git's configuration files, key by key.
//!
//! Such a file is never written whole. The job's version lacks the user's credentials, and the user's
//! git rewrites theirs all the time.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use fence_core::printable::{printable, shown};

use super::lock::Lock;
use super::record::Record;
use super::refs::{BRANCHES, Refs};
use super::repository::has_head;
use super::state::State;
use super::text::{Kind, Line};
use crate::git::{self, Branch, Global, Key, Settings};
use crate::held::base::{Base, Record as Had};
use crate::held::store::{Held, Mode};
use crate::held::tree::{Entry, Tree};
use crate::os::directory::MAX_FILE;

/// Which of a file's changes to make.
#[derive(Clone, Copy, PartialEq)]
pub enum Keys {
    None,
    Harmless,
    All,
}

pub struct SettingsFile {
    pub path: PathBuf,
    /// The file at the start, as the job saw it.
    base_text: Vec<u8>,
    base: Settings,
    /// Those that the user does not have yet.
    changes: Settings,
    harmless: BTreeSet<Key>,
    /// The keys of `changes` that the user has changed too.
    conflicts: BTreeSet<Key>,
    /// Why the job's file cannot be read.
    pub damage: Option<String>,
}

/// Whether `path` is the configuration of one of the user's repositories. A bare one that the project
/// has among its files is not.
pub fn is_settings_file(base: &Base, users: &Tree, path: &Path) -> bool {
    (path.ends_with("config") || path.ends_with("config.worktree"))
        && path.parent().is_some_and(|git_dir| {
            has_head(users, git_dir) && matches!(base.get(git_dir), None | Some(Had::Excluded))
        })
}

impl SettingsFile {
    /// A job that deletes the file has changed no setting.
    pub fn of(held: &Held, base: &Base, path: &Path, global: &Global) -> Result<Self> {
        let base_text = base.bytes(path, MAX_FILE).unwrap_or_default();
        let mut file = Self {
            path: path.into(),
            base: Settings::parse(&base_text).unwrap_or_default(),
            base_text,
            changes: Settings::default(),
            harmless: BTreeSet::new(),
            conflicts: BTreeSet::new(),
            damage: None,
        };
        if !matches!(held.files().entry(path)?, Entry::File { .. }) {
            return Ok(file);
        }
        let text = held.files().content(path).and_then(|it| it.bytes(MAX_FILE));
        let jobs = match text.map_err(Into::into).and_then(|it| Settings::parse(&it)) {
            Ok(jobs) => jobs,
            Err(error) => {
                file.damage = Some(printable(&format!("{error:#}")).into());
                return Ok(file);
            }
        };
        let users = Settings::parse(&git::read(path).unwrap_or_default()).unwrap_or_default();
        file.changes = jobs.changes_from(&file.base);
        file.changes
            .0
            .retain(|key, values| users.get(key) != values);
        let is_changed_too = |key: &&Key| users.get(key) != file.base.get(key);
        file.conflicts = file
            .changes
            .0
            .keys()
            .filter(is_changed_too)
            .cloned()
            .collect();
        // In a workspace, the harmless ones have been passed on already.
        if held.about.mode == Mode::Copy {
            let mut all_users = global.settings.clone();
            all_users.extend(users);
            file.find_harmless(held, &jobs, &all_users)?;
        }
        Ok(file)
    }

    pub fn is_empty(&self) -> bool {
        self.changes.0.is_empty() && self.damage.is_none()
    }

    /// Whether an apply of `keys` would leave some change held.
    pub fn has_more_than(&self, keys: Keys) -> bool {
        self.damage.is_some() || self.changes.0.keys().any(|key| !self.is_among(key, keys))
    }

    /// The harmless changes.
    pub fn harmless_lines(&self) -> Vec<Line> {
        self.lines(|key| self.harmless.contains(key))
    }

    /// The changes that are made only when the file is named.
    pub fn protected_lines(&self) -> Vec<Line> {
        let damage = self.damage.iter().map(|it| Line::new(Kind::Warning, it));
        damage
            .chain(self.lines(|key| !self.harmless.contains(key)))
            .collect()
    }

    /// Those of `keys` that the user has changed too.
    pub fn conflicts(&self, keys: Keys) -> Vec<String> {
        let conflicts = self.conflicts.iter().filter(|key| self.is_among(key, keys));
        conflicts.map(Key::to_string).collect()
    }

    /// Edits the user's file, and returns the keys that it set. They then count as part of the base.
    pub fn apply(&self, held: &Held, keys: Keys) -> Result<Vec<String>> {
        let mut taken = self.changes.clone();
        taken.0.retain(|key, _| self.is_among(key, keys));
        if taken.0.is_empty() {
            return Ok(Vec::new());
        }
        let cannot_edit = || format!("cannot edit {}", shown(&self.path));
        // As git does, it edits the file that a symlink leads to.
        let real = self.path.canonicalize().unwrap_or(self.path.clone());
        let lock = Lock::take(&real, &held.id)?;
        let text = match fs::read(&real) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Vec::new(),
            text => text.with_context(cannot_edit)?,
        };
        let text = taken.apply_to(&text).with_context(cannot_edit)?;
        lock.commit(&text, None).with_context(cannot_edit)?;

        let mut recorder = held.recorder();
        recorder.record_bytes(&self.path, &taken.apply_to(&self.base_text)?, 0o644)?;
        recorder.finish()?;
        Ok(taken
            .0
            .keys()
            .map(|key| printable(&key.to_string()).into())
            .collect())
    }

    fn is_among(&self, key: &Key, keys: Keys) -> bool {
        keys == Keys::All || keys == Keys::Harmless && self.harmless.contains(key)
    }

    fn lines(&self, is_wanted: impl Fn(&Key) -> bool) -> Vec<Line> {
        let mut lines = Vec::new();
        for (key, values) in self.changes.0.iter().filter(|(key, _)| is_wanted(key)) {
            let sides = [
                (Kind::Removed, '-', self.base.get(key)),
                (Kind::Added, '+', values),
            ];
            for (kind, sign, values) in sides {
                let start = format!("{sign} {key}=");
                let line = |value: &Vec<u8>| Line::new(kind, [start.as_bytes(), value].concat());
                lines.extend(values.iter().map(line));
            }
        }
        lines
    }

    fn find_harmless(&mut self, held: &Held, jobs: &Settings, users: &Settings) -> Result<()> {
        let records = Record::all(held)?;
        let Some(record) = records
            .iter()
            .find(|it| it.common.join("config") == self.path)
        else {
            return Ok(());
        };
        let branches_in = |tree: &Tree| {
            let refs = Refs::parse(&State::read(tree, &record.common).ok()?)?;
            let branches = refs.named.keys().filter(|it| it.is_in(BRANCHES));
            Some(BTreeSet::from_iter(branches.map(|it| it.short().to_vec())))
        };
        let branches = branches_in(&Tree::real()?).zip(branches_in(held.files()));
        // The user keeps a branch that the job deleted, and so keeps its settings.
        if let Some((users, jobs)) = &branches {
            self.changes.0.retain(|key, values| {
                let name = key.subsection.as_ref().filter(|_| key.section == "branch");
                !values.is_empty() || name.is_none_or(|it| jobs.contains(it) || !users.contains(it))
            });
        }
        let tree = record
            .checkouts
            .first()
            .map_or(&record.common, |it| &it.tree);
        let submodules = git::read(&tree.join(".gitmodules")).unwrap_or_default();
        let repository = git::Repository {
            users,
            job: jobs,
            submodules: &Settings::parse(&submodules).unwrap_or_default(),
            tree,
            branch: &|name| match &branches {
                Some((users, jobs)) if !users.contains(name) && jobs.contains(name) => Branch::Jobs,
                Some((users, _)) if !users.contains(name) => Branch::Missing,
                _ => Branch::Users,
            },
        };
        let keys = repository.split(&self.changes).0.0.into_keys();
        self.harmless = keys.filter(|it| !self.conflicts.contains(it)).collect();
        Ok(())
    }
}
