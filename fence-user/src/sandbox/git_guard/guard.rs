//! What one repository needs for as long as a job can write to it.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::os::fd::RawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result};
use fence_wire::warden::{Actor, Change, Event};
use serde::{Deserialize, Serialize};

use super::relocation::{CONFIG, REPLACED, Relocation};
use super::settings::{ConfigCopy, Place};
use super::steering::has_changed_since;
use super::trusted::{TrustedVersions, VersionNumber};
use crate::git::{self, Branch, GUARD_DIRECTORY, HEADS, Key, Placeholder, Settings};
use crate::held::{Held, path_text};
use crate::os::directory::Directory;
use crate::os::path_map;
use crate::sandbox::plan::repositories::{GuardedRepository, HIDDEN_FILTER};
use crate::sandbox::plan::scrubber::Scrubber;

#[derive(Serialize, Deserialize)]
pub struct Guard {
    #[serde(with = "path_text")]
    pub git_dir: PathBuf,
    #[serde(with = "path_text")]
    tree: PathBuf,
    has_hidden_files: bool,
    copy: Option<ConfigCopy>,
    /// Those that were there at the start, and those that the user has touched since. `None` if they
    /// cannot be known.
    users_branches: Option<BTreeSet<Vec<u8>>>,
    /// Those that the job has made or moved.
    jobs_branches: BTreeSet<Vec<u8>>,
    name: ConfigName,
    trusted: TrustedVersions,
    pub job_wrote_real_config: bool,
    #[serde(skip)]
    pub held_keys: Vec<Key>,
    #[serde(skip)]
    relocation: Option<Relocation>,
}

/// What has happened to the name `.git/config`, and has yet to be mended.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum ConfigName {
    Untouched,
    SavedByUser,
    /// After a save of the user's had taken the mount away. Has the version to go back to.
    WrittenByJob(VersionNumber),
}

/// What all the guards of a run work with. After a kill there is no scrubber, and no job to need one.
#[derive(Clone, Copy)]
pub struct Means<'a> {
    pub scrubber: Option<&'a Scrubber>,
    pub global: &'a Settings,
    pub held: Option<&'a Held>,
}

impl Guard {
    /// Changes nothing yet.
    pub fn new(repository: &GuardedRepository) -> Self {
        Self {
            git_dir: repository.git_dir.clone(),
            tree: repository.tree.clone(),
            has_hidden_files: repository.has_hidden_files,
            copy: None,
            users_branches: git::branches(&repository.git_dir),
            jobs_branches: BTreeSet::new(),
            name: ConfigName::Untouched,
            trusted: TrustedVersions::default(),
            job_wrote_real_config: false,
            held_keys: Vec::new(),
            relocation: None,
        }
    }

    pub fn enter(&mut self) -> Result<&Relocation> {
        Ok(self.relocation.insert(Relocation::enter(&self.git_dir)?))
    }

    /// Makes the job's copy of the relocated configuration, and returns its directory.
    pub fn copy_config(&mut self, name: String, scrubber: &Scrubber) -> Result<PathBuf> {
        let path = self.git_dir.join(GUARD_DIRECTORY).join(&name);
        let for_job = |text: &[u8]| self.for_job(Some(scrubber), text);
        let directory = &self
            .relocation
            .as_ref()
            .context("it has no guard")?
            .directory;
        self.copy = Some(ConfigCopy::make(name, directory, &self.tree, &for_job)?);
        self.confirm();
        Ok(path)
    }

    fn for_job(&self, scrubber: Option<&Scrubber>, text: &[u8]) -> Vec<u8> {
        let mut text = match scrubber {
            Some(scrubber) => scrubber.git_config(&self.git_dir.join(CONFIG), text),
            None => text.into(),
        };
        if self.has_hidden_files {
            text.extend(HIDDEN_FILTER.as_bytes());
        }
        text
    }

    pub fn descriptor(&self) -> Option<RawFd> {
        self.relocation.as_ref().map(Relocation::descriptor)
    }

    /// The files whose changes call for [`Self::sync`].
    pub fn watched(&self) -> Vec<PathBuf> {
        let directory = self.git_dir.join(GUARD_DIRECTORY);
        let both = |copy: &ConfigCopy| {
            [
                directory.join(CONFIG),
                directory.join(&copy.name).join(CONFIG),
            ]
        };
        self.copy.iter().flat_map(both).collect()
    }

    /// Follows a directory that the user has renamed.
    pub fn moved(&mut self, from: &Path, to: &Path) {
        self.git_dir = path_map::moved(&self.git_dir, from, to);
        self.tree = path_map::moved(&self.tree, from, to);
    }

    /// Returns whether the event calls for [`Self::sync`].
    pub fn saw(&mut self, event: &Event) -> bool {
        let Ok(inside) = Path::new(&event.path).strip_prefix(&self.git_dir) else {
            return false;
        };
        let is_replaced = inside.strip_prefix(GUARD_DIRECTORY) == Ok(Path::new(REPLACED));
        if inside == Path::new(CONFIG) || (is_replaced && event.by == Actor::Job) {
            self.saw_config(event);
            return true;
        }
        let (Ok(branch), Change::Made) = (inside.strip_prefix(HEADS), &event.change) else {
            return false;
        };
        if event.is_directory || branch.extension().is_some_and(|it| it == "lock") {
            return false;
        }
        let branch = branch.as_os_str().as_bytes().to_vec();
        match event.by {
            Actor::Job => self.jobs_branches.insert(branch),
            Actor::Outside => (self.users_branches.as_mut()).is_some_and(|it| it.insert(branch)),
        }
    }

    fn saw_config(&mut self, event: &Event) {
        if event.by == Actor::Job {
            let mut version = self.trusted.before(event.file.as_ref());
            if let ConfigName::WrittenByJob(known) = self.name {
                version = version.min(known);
            }
            self.name = ConfigName::WrittenByJob(version);
            return;
        }
        if let Some(file) = &event.file {
            self.trusted.saved(file);
        }
        if self.name == ConfigName::Untouched {
            self.name = ConfigName::SavedByUser;
        }
    }

    /// Whether a text of the user's has been read that [`Self::confirm`] has yet to accept.
    pub fn has_unconfirmed(&self) -> bool {
        let is_new = |copy: &ConfigCopy| copy.real != self.trusted.newest();
        !self.is_written_by_job() && self.copy.as_ref().is_some_and(is_new)
    }

    /// Call it when all the events from before the last [`Self::sync`] have been seen.
    pub fn confirm(&mut self) {
        if let Some(copy) = &self.copy
            && !self.is_written_by_job()
        {
            self.trusted.add(&copy.real);
        }
    }

    fn is_written_by_job(&self) -> bool {
        matches!(self.name, ConfigName::WrittenByJob(_))
    }

    /// Call it when no more events will come. A file in the place of the symlink is then the job's, unless
    /// there is proof that it is the user's.
    pub fn stop_expecting(&mut self, died: Option<SystemTime>) {
        let config = self.git_dir.join(CONFIG);
        if git::is_relocated(&config) || config.symlink_metadata().is_err() {
            return;
        }
        if died.is_some_and(|died| has_changed_since(&config, died)) {
            self.name = ConfigName::SavedByUser;
        } else if self.name == ConfigName::Untouched {
            self.name = ConfigName::WrittenByJob(self.trusted.before(None));
        }
    }

    /// Brings the user's file and the job's into step, and holds the rest of the job's changes.
    pub fn sync(&mut self, means: Means) -> Result<()> {
        let Some(relocation) = self.relocation.take() else {
            return Ok(());
        };
        let mut copy = self.copy.take();
        let synced = self.sync_with(&relocation, copy.as_mut(), means);
        self.copy = copy;
        self.relocation = Some(relocation);
        synced
    }

    fn sync_with(
        &mut self,
        relocation: &Relocation,
        mut copy: Option<&mut ConfigCopy>,
        means: Means,
    ) -> Result<()> {
        let trusted = match self.name {
            ConfigName::WrittenByJob(version) => Some(self.trusted.go_back_to(version).to_vec()),
            _ => None,
        };
        let now = std::cell::LazyCell::new(|| git::branches(&self.git_dir));
        let branch = |name: &[u8]| match (&self.users_branches, &*now) {
            (_, Some(now)) if !now.contains(name) => Branch::Missing,
            (Some(users), _) if !users.contains(name) && self.jobs_branches.contains(name) => {
                Branch::Jobs
            }
            _ => Branch::Users,
        };
        let place = Place {
            git_dir: &self.git_dir,
            tree: &self.tree,
            real: &relocation.directory,
            global: means.global,
            branch: &branch,
        };
        let for_job = |text: &[u8]| self.for_job(means.scrubber, text);
        let mut name = self.name;
        let mut sync = || -> Result<Settings> {
            if name == ConfigName::SavedByUser {
                // The job's git waits for the symlink, and would fail if its file were still locked then.
                relocation.relocate_again(|| {
                    if let Some(copy) = copy.as_mut().filter(|_| means.scrubber.is_some()) {
                        // Ignore an error, which the next refresh meets again.
                        let _ = copy.refresh(&place, &for_job);
                    }
                })?;
            } else if let Some(trusted) = &trusted {
                // Ignore an error: the job may have left anything there, and the symlink must come back.
                let _ = relocation.relocate_again(|| {});
                relocation.restore_link()?;
                if let Some(copy) = &mut copy {
                    copy.take_back(&place, trusted, &for_job)?;
                }
            }
            name = ConfigName::Untouched;
            let Some(copy) = copy.as_mut() else {
                return Ok(Settings::default());
            };
            // The user's changes first, so that they win where both have changed a key.
            if means.scrubber.is_some() {
                copy.refresh(&place, &for_job)?;
            }
            let left = copy.pass_on(&place)?;
            if let Some(held) = means.held {
                copy.hold(&left, &place, held)?;
            }
            Ok(left)
        };
        let left = sync();
        self.job_wrote_real_config |= trusted.is_some();
        self.name = name;
        self.held_keys = left?.0.into_keys().collect();
        Ok(())
    }

    /// Whether the job's copy is still there. The user may have removed the repository.
    pub fn has_copy(&self) -> bool {
        let directory = self.relocation.as_ref().map(|it| &it.directory);
        let both = directory.zip(self.copy.as_ref());
        both.is_some_and(|(directory, copy)| directory.join(&copy.name).exists())
    }

    /// `run` names the job's copy.
    pub fn release(&mut self, run: &str) -> Result<()> {
        let Some(relocation) = self.relocation.take() else {
            return Ok(());
        };
        relocation.directory.remove(run)?;
        Ok(relocation.leave(self.copy.as_ref().map(|copy| &copy.real[..]))?)
    }

    /// Leaves the clean-up to a forked process, which has the lock too.
    pub fn disown(&mut self) {
        self.relocation = None;
    }
}

pub fn make_placeholder(git_dir: &Path, placeholder: Placeholder) -> Result<()> {
    let path = git_dir.join(placeholder.name);
    if path.symlink_metadata().is_ok() {
        return Ok(());
    }
    let (directory, name) = Directory::around(&path)?;
    // git dies of an empty `commondir`, so the file gets its name only once it has its text.
    let mut draft = tempfile::NamedTempFile::new_in(directory.join(""))?;
    draft.write_all(placeholder.text.as_bytes())?;
    let mode = fs::metadata(git_dir.join("HEAD"))?.permissions();
    File::set_permissions(draft.as_file(), mode)?;
    match draft.persist_noclobber(directory.join(name)) {
        Err(failure) if failure.error.kind() != ErrorKind::AlreadyExists => {
            Err(failure.error.into())
        }
        _ => Ok(()),
    }
}
