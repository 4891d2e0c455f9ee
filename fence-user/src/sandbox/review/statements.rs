//! The files that both sides may write in: a `.env`, and the configuration of a repository that the job
//! made. Each line or setting there has an author of its own.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use fence_core::policy::Context;
use fence_wire::warden::Actor;
use sha2::{Digest, Sha256};

use crate::git::{self, Key, Settings};
use crate::held::dotenv;
use crate::os::directory::Directory;

/// Who wrote what in one file, by [`id`].
#[derive(Default)]
pub struct Statements {
    pub users: BTreeSet<String>,
    pub jobs: BTreeSet<String>,
}

impl Statements {
    /// The file has `now`, after a write by `by`.
    pub fn read(&mut self, now: BTreeSet<String>, by: Actor) {
        match by {
            Actor::Job => self.jobs.extend(&now - &self.users),
            Actor::Outside => self.users = &now - &self.jobs,
        }
    }
}

/// The statements in `file` that fence would not let a job add.
pub fn of(file: &Path, context: &Context) -> BTreeSet<String> {
    if !is_git_config(file) {
        let lines = dotenv::executed_lines(file, dotenv::uses_aider(context));
        return lines.iter().map(|line| id(line)).collect();
    }
    let text = read_config(file).unwrap_or_default();
    let settings = Settings::parse(&text).unwrap_or_default();
    let all = settings.0.iter();
    all.map(|(key, values)| id_of_setting(key, values))
        .collect()
}

pub fn is_git_config(path: &Path) -> bool {
    path.ends_with("config") && !path.ends_with(".ssh/config") || path.ends_with("config.worktree")
}

/// Whether a repository's guard looks after the configuration at `path`.
pub fn has_guard(path: &Path) -> bool {
    path.ends_with("config") && path.with_file_name(git::GUARD_DIRECTORY).is_dir()
}

pub fn read_config(path: &Path) -> Option<Vec<u8>> {
    let real = real_config(path);
    let (directory, name) = Directory::around(&real).ok()?;
    directory.read(name).ok()
}

/// Another run may be using a repository that this job made.
pub fn real_config(path: &Path) -> PathBuf {
    if git::is_relocated(path) {
        path.with_file_name(git::RELOCATED_CONFIG)
    } else {
        path.into()
    }
}

pub fn id_of_setting(key: &Key, values: &[Vec<u8>]) -> String {
    id(format!("{key:?} {values:?}").as_bytes())
}

/// A hash, since a statement may hold a credential.
pub fn id(statement: &[u8]) -> String {
    let hash = Sha256::digest(statement);
    hash.iter().map(|byte| format!("{byte:02x}")).collect()
}
