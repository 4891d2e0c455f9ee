//! The job's copy of a repository's configuration, kept in step with the user's.
//!
//! What the job changes is passed on if [`git::Repository`] allows it, and is otherwise held. What the user
//! changes reaches the job. Each step can be repeated after a kill.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::Path;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::relocation::CONFIG;
use crate::git::{self, Branch, Key, Settings};
use crate::held::{Held, Record};
use crate::os::directory::Directory;
use crate::os::git_lock::Lock;

#[derive(Serialize, Deserialize)]
pub struct ConfigCopy {
    /// Its directory in `.git/fence`.
    pub name: String,
    /// The user's file when it was last read.
    pub real: Vec<u8>,
    /// The job's version of that, before the job's changes.
    base: Vec<u8>,
    /// The user's `.gitmodules` at the start.
    submodules: Vec<u8>,
    /// The remotes and branches whose settings are all the job's.
    own: BTreeSet<Section>,
    held: Option<HeldText>,
}

/// The job's version in the store.
#[derive(PartialEq, Serialize, Deserialize)]
struct HeldText {
    path: OsString,
    text: Vec<u8>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Section {
    name: String,
    subsection: Option<Vec<u8>>,
}

/// What a [`ConfigCopy`] works on.
pub struct Place<'a> {
    pub git_dir: &'a Path,
    pub tree: &'a Path,
    /// `.git/fence`
    pub real: &'a Directory,
    /// The user's global settings.
    pub global: &'a Settings,
    pub branch: &'a dyn Fn(&[u8]) -> Branch,
}

/// Makes the job's version of the user's text.
pub type ForJob<'a> = &'a dyn Fn(&[u8]) -> Vec<u8>;

impl ConfigCopy {
    pub fn make(name: String, directory: &Directory, tree: &Path, for_job: ForJob) -> Result<Self> {
        let real = directory.read(CONFIG)?;
        let base = for_job(&real);
        directory.subdirectory(&name)?.replace(CONFIG, &base)?;
        Ok(Self {
            name,
            real,
            base,
            submodules: git::read(&tree.join(".gitmodules")).unwrap_or_default(),
            own: BTreeSet::new(),
            held: None,
        })
    }

    /// Makes the job's harmless changes to the user's file. Returns the other changes.
    pub fn pass_on(&mut self, place: &Place) -> Result<Settings> {
        let text = place.real.subdirectory(&self.name)?.read(CONFIG)?;
        if text == self.base {
            return Ok(Settings::default());
        }
        let job = Settings::parse(&text)?;
        let mut changes = job.changes_from(&Settings::parse(&self.base)?);
        if changes.0.is_empty() {
            return Ok(changes);
        }
        // Locked from here on, so that the user cannot add a remote between the verdict and the edit.
        let lock = Lock::seize(place.real, CONFIG)?;
        let text = place.real.read(CONFIG)?;
        let real = Settings::parse(&text)?;
        self.disown_changed(&real)?;
        let mut users = real.clone();
        users
            .0
            .retain(|key, _| !self.own.contains(&section_of(key)));
        users.extend(place.global.clone());
        let repository = git::Repository {
            users: &users,
            job: &job,
            submodules: &Settings::parse(&self.submodules).unwrap_or_default(),
            tree: place.tree,
            branch: place.branch,
        };
        changes.0.retain(|key, values| real.get(key) != &values[..]);
        let (passed, _) = repository.split(&changes);
        if !passed.0.is_empty() {
            lock.commit(&passed.apply_to(&text)?)?;
            self.real = passed.apply_to(&self.real)?;
            self.base = passed.apply_to(&self.base)?;
            let of_user = BTreeSet::from_iter(users.0.keys().map(section_of));
            let sections = passed.0.keys().map(section_of);
            let new = sections.filter(|it| it.subsection.is_some() && !of_user.contains(it));
            self.own.extend(new);
        }
        changes.0.retain(|key, _| !passed.0.contains_key(key));
        Ok(changes)
    }

    /// Makes the user's changes to the job's file.
    pub fn refresh(&mut self, place: &Place, for_job: ForJob) -> Result<()> {
        let real = place.real.read(CONFIG)?;
        if real == self.real {
            return Ok(());
        }
        self.disown_changed(&Settings::parse(&real)?)?;
        let base = for_job(&real);
        let changes = Settings::parse(&base)?.changes_from(&Settings::parse(&self.base)?);
        edit(&place.real.subdirectory(&self.name)?, &changes)?;
        self.real = real;
        self.base = base;
        Ok(())
    }

    /// The job has written to the user's own file, whose text was `trusted` before. Moves every difference
    /// to the job's file, where it is judged like any other change of the job's.
    pub fn take_back(&mut self, place: &Place, trusted: &[u8], for_job: ForJob) -> Result<()> {
        let lock = Lock::seize(place.real, CONFIG)?;
        let base = for_job(trusted);
        let written = Settings::parse(&for_job(&place.real.read(CONFIG).unwrap_or_default()));
        let changes = written.and_then(|it| Ok(it.changes_from(&Settings::parse(&base)?)));
        // Ignore an error: the user's file must come back even if the job has ruined either text.
        let _ = changes.and_then(|it| edit(&place.real.subdirectory(&self.name)?, &it));
        lock.commit(trusted)?;
        self.real = trusted.into();
        self.base = base;
        Ok(())
    }

    /// Has the store show `changes`, and no earlier ones.
    pub fn hold(&mut self, changes: &Settings, place: &Place, held: &Held) -> Result<()> {
        if changes.0.is_empty() && self.held.is_none() {
            return Ok(());
        }
        let text = changes.apply_to(&self.base)?;
        let path = place.git_dir.join(CONFIG);
        let newest = HeldText {
            path: path.clone().into(),
            text: text.clone(),
        };
        if self.held.as_ref() == Some(&newest) {
            return Ok(());
        }
        let mut recorder = held.recorder();
        recorder.hold_as(&path, &text, 0o644)?;
        let base = if changes.0.is_empty() {
            &text
        } else {
            &self.base
        };
        recorder.record_bytes(&path, base, 0o644)?;
        recorder.protect(&path, "git obeys it");
        // The user has renamed the repository.
        if let Some(earlier) = self.held.as_ref().filter(|it| it.path != newest.path) {
            recorder.record(earlier.path.as_ref(), Record::Excluded);
        }
        recorder.finish()?;
        self.held = Some(newest);
        Ok(())
    }

    /// A remote or branch becomes the user's when they change one of its settings.
    fn disown_changed(&mut self, real: &Settings) -> Result<()> {
        for key in real.changes_from(&Settings::parse(&self.real)?).0.keys() {
            self.own.remove(&section_of(key));
        }
        Ok(())
    }
}

fn section_of(key: &Key) -> Section {
    Section {
        name: key.section.clone(),
        subsection: key.subsection.clone(),
    }
}

fn edit(directory: &Directory, changes: &Settings) -> Result<()> {
    if !changes.0.is_empty() {
        let lock = Lock::seize(directory, CONFIG)?;
        lock.commit(&changes.apply_to(&directory.read(CONFIG)?)?)?;
    }
    Ok(())
}
