//! `.git/fence`: what a repository needs for as long as a job can write to it.
//!
//! git replaces `config` by a rename, which would remove a read-only mount from it. So while a job
//! runs, the file is `.git/fence/config`, and `.git/config` is a symlink that git follows. In the jail,
//! `.git/fence` is another directory, with the job's own copy. Harmless changes to that copy are
//! made to the real file too.
//!
//! Each run holds a shared lock on the directory, and the last one to end puts everything back. If it
//! cannot, as after a power cut, the repository still works, and the next run does that.

use std::collections::BTreeSet;
use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use fence_core::printable::{printable, shown};
use fence_wire::RunId;

use super::index;
use super::lock::Lock;
use crate::os::directory::Directory;
use crate::sandbox::git::{
    GUARD_DIRECTORY, Key, RELOCATED_CONFIG, Settings, harmless, is_relocated,
};
use crate::sandbox::plan::scrubber::Scrubber;

const CONFIG: &str = "config";
/// The paths that runs have marked in the index, each followed by a NUL.
const MARKED: &str = "marked";
/// How many of the settings that were not kept are named.
const MAX_NAMED: usize = 10;

pub struct Guard {
    git_dir: PathBuf,
    /// `.git/fence`, locked. `None` once it is released, or left to another process.
    held: Option<Directory>,
    copy: Option<ConfigCopy>,
}

/// The job's copy of the configuration.
struct ConfigCopy {
    /// Its directory in `.git/fence`.
    name: String,
    original: Settings,
    /// Both files as they were when last compared, without the credentials that the job does not get.
    real: Settings,
    job: Settings,
    refused: BTreeSet<Key>,
    scrubber: Scrubber,
}

impl Guard {
    pub fn enter(git_dir: &Path) -> Result<Self> {
        let outer = Directory::open(git_dir)?;
        let held = loop {
            let held = outer.subdirectory(GUARD_DIRECTORY)?;
            held.file().lock_shared()?;
            // The last run may have removed it meanwhile.
            if held.file().metadata()?.nlink() > 0 {
                break held;
            }
        };
        // Whoever could read the configuration must still be able to.
        let _ = held
            .file()
            .set_permissions(outer.file().metadata()?.permissions());
        Ok(Self {
            git_dir: git_dir.into(),
            held: Some(held),
            copy: None,
        })
    }

    pub fn path(&self) -> PathBuf {
        self.git_dir.join(GUARD_DIRECTORY)
    }

    pub fn descriptor(&self) -> Option<std::os::fd::RawFd> {
        self.held.as_ref().map(Directory::descriptor)
    }

    /// Moves `config` into the guard's directory, and leaves a symlink.
    pub fn relocate_config(&self) -> Result<()> {
        let outer = Directory::open(&self.git_dir)?;
        let held = self.held()?;
        let _lock = Lock::take(&outer, CONFIG)?;
        if !is_relocated(&outer.join(CONFIG)) {
            held.remove(CONFIG)?;
            held.remove("link")?;
            fs::hard_link(outer.join(CONFIG), held.join(CONFIG))?;
            symlink(RELOCATED_CONFIG, held.join("link"))?;
            fs::rename(held.join("link"), outer.join(CONFIG))?;
        }
        Ok(())
    }

    /// Makes the job's copy of the relocated configuration, and returns its directory.
    pub fn copy_config(&mut self, run: &RunId, scrubber: &Scrubber) -> Result<PathBuf> {
        let held = self.held()?;
        let name = run.to_string();
        let text = scrubber.git_config(&self.git_dir.join(CONFIG), &held.read(CONFIG)?);
        let settings = Settings::parse(&text)?;
        let mut original = scrubber.global_git().settings.url_rules();
        original.extend(settings.clone());
        held.subdirectory(&name)?.replace(CONFIG, &text)?;
        let path = self.path().join(&name);
        self.copy = Some(ConfigCopy {
            name,
            real: settings.clone(),
            job: settings,
            original,
            refused: BTreeSet::new(),
            scrubber: scrubber.clone(),
        });
        Ok(path)
    }

    /// Marks the hidden files that are tracked. Returns those that this or another run has marked.
    pub fn mark_hidden(&self, is_hidden: impl Fn(&[u8]) -> bool) -> Result<index::Paths> {
        index::mark(&Directory::open(&self.git_dir)?, &is_hidden, |mut paths| {
            paths.extend(self.marked());
            Ok(self
                .held()?
                .replace(MARKED, &Vec::from_iter(paths).join(&0))?)
        })?;
        Ok(self
            .marked()
            .into_iter()
            .filter(|path| is_hidden(path))
            .collect())
    }

    /// The files whose changes call for [`Self::sync`].
    pub fn watched(&self) -> Vec<PathBuf> {
        let both = |copy: &ConfigCopy| {
            [
                self.path().join(CONFIG),
                self.path().join(&copy.name).join(CONFIG),
            ]
        };
        self.copy.iter().flat_map(both).collect()
    }

    /// Passes the job's harmless changes on to the real file, and the user's changes on to the job.
    pub fn sync(&mut self) -> Result<()> {
        let (Some(held), Some(copy)) = (&self.held, &mut self.copy) else {
            return Ok(());
        };
        let own = held.subdirectory(&copy.name)?;
        let job = Settings::parse(&own.read(CONFIG)?)?;
        let (kept, refused) =
            harmless::for_existing_repository(job.changes_from(&copy.job), &job, &copy.original);
        edit(held, &kept)?;
        copy.refused.extend(
            refused
                .into_iter()
                .take(MAX_NAMED.saturating_sub(copy.refused.len())),
        );
        copy.job = job;

        let text = copy
            .scrubber
            .git_config(&self.git_dir.join(CONFIG), &held.read(CONFIG)?);
        let real = Settings::parse(&text)?;
        let mut from_outside = real.changes_from(&copy.real);
        from_outside
            .0
            .retain(|key, values| kept.0.get(key) != Some(values));
        edit(&own, &from_outside)?;
        copy.job.0.extend(from_outside.0);
        copy.job.0.retain(|_, values| !values.is_empty());
        copy.real = real;
        Ok(())
    }

    /// Call it once the job is gone. Returns lines for the user.
    pub fn finish(mut self) -> Vec<String> {
        let config = shown(&self.git_dir.join(CONFIG));
        let mut lines = Vec::new();
        if let Err(error) = self.sync() {
            lines.push(format!(
                "the job's last changes to {config} were not kept: {}",
                printable(&format!("{error:#}"))
            ));
        }
        if let Some(copy) = self.copy.as_ref().filter(|copy| !copy.refused.is_empty()) {
            let keys = Vec::from_iter(copy.refused.iter().map(Key::to_string)).join(", ");
            lines.push(format!(
                "these git settings applied only to the job, and {config} does not have them: {}. To keep one, set it outside the fence",
                printable(&keys)
            ));
        }
        if let Err(error) = self.release() {
            lines.push(format!(
                "cannot remove {}, which the next run will try again: {error:#}",
                shown(&self.path())
            ));
        }
        lines
    }

    /// Leaves the clean-up to a forked process, which has the lock too.
    pub fn disown(mut self) {
        self.held = None;
    }

    fn release(&mut self) -> Result<()> {
        let marked = self.marked();
        let Some(held) = self.held.take() else {
            return Ok(());
        };
        if let Some(copy) = &self.copy {
            held.remove(&copy.name)?;
        }
        if held.file().try_lock().is_err() {
            return Ok(());
        }
        let outer = Directory::open(&self.git_dir)?;
        if is_relocated(&outer.join(CONFIG)) {
            let _lock = Lock::take(&held, CONFIG)?;
            fs::rename(held.join(CONFIG), outer.join(CONFIG))?;
        }
        if !marked.is_empty() {
            index::unmark(&outer, &marked)?;
        }
        match outer.remove(GUARD_DIRECTORY) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            removed => Ok(removed?),
        }
    }

    fn marked(&self) -> index::Paths {
        let list = self
            .held
            .as_ref()
            .and_then(|held| held.read(MARKED).ok())
            .unwrap_or_default();
        let paths = list
            .split(|&byte| byte == 0)
            .filter(|path| !path.is_empty());
        paths.map(Vec::from).collect()
    }

    fn held(&self) -> Result<&Directory> {
        self.held.as_ref().context("the repository was released")
    }
}

/// Puts everything back if the run fails before it starts.
impl Drop for Guard {
    fn drop(&mut self) {
        let _ = self.release();
    }
}

fn edit(directory: &Directory, changes: &Settings) -> Result<()> {
    if !changes.0.is_empty() {
        let lock = Lock::take(directory, CONFIG)?;
        lock.commit(&changes.apply_to(&directory.read(CONFIG)?)?)?;
    }
    Ok(())
}
