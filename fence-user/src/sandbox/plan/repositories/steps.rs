//! The steps of the plan for the repositories, in order.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use fence_core::warning::Warning;
use fence_wire::jail::git_check::Hidden;

use super::guarded::{self, GuardedRepository};
use super::hidden_files::{self, WorkingTree};
use crate::git::GUARD_DIRECTORY;
use crate::os::resolved_path::{ResolvedPath, can_change};
use crate::sandbox::plan::credentials::Concealment;
use crate::sandbox::plan::protect::{keep_in_place, protect_path};
use crate::sandbox::plan::requests::{MountRequest, MountRequests};
use crate::sandbox::plan::watch::FileWatch;

const OWN_VERSION: MountRequest = MountRequest::OwnVersion { read_only: false };

#[derive(Clone, Default)]
pub struct Repositories {
    pub guarded: Vec<GuardedRepository>,
    /// What git must take as unchanged.
    pub hidden: Hidden,
    /// The working trees with such paths, whose index the job can write.
    pub trees: Vec<WorkingTree>,
    /// The git directories that must have an `info/exclude`, for the job's version to go on.
    pub excludes: Vec<PathBuf>,
    /// The `logs` directories and the `FETCH_HEAD` files of which the job gets a masked version.
    pub logs: BTreeSet<PathBuf>,
    pub fetch_heads: Vec<PathBuf>,
    /// The read-only directories of Git LFS, which writes there even for `git status`.
    pub lfs: Vec<PathBuf>,
}

impl Repositories {
    /// Whether carrying the plan out takes a store.
    pub fn need_store(&self) -> bool {
        let has_copies =
            !self.logs.is_empty() || !self.fetch_heads.is_empty() || !self.lfs.is_empty();
        has_copies || !self.guarded.is_empty() || !self.trees.is_empty()
    }
}

/// git must see no change in the `private` directories, as in hidden ones.
pub fn plan(
    requests: &mut MountRequests,
    watch: &FileWatch,
    private: &[PathBuf],
    credentials: &Concealment,
    warnings: &mut Vec<Warning>,
) -> Result<Repositories> {
    let is_exposed = |git_dir: &Path| watch.exposure.is_writable(git_dir) && can_change(git_dir);
    let mut repositories = Repositories {
        guarded: guarded::request(requests, watch, &is_exposed),
        ..Repositories::default()
    };
    request_logs(&mut repositories, requests, credentials);

    let files = hidden_files::find(requests, private, &is_exposed, warnings)?;
    repositories.excludes =
        files.request_rules(requests, &mut repositories.guarded, credentials)?;
    repositories.hidden = files.hidden;
    repositories.trees = files.trees;

    for git_dir in &credentials.git_dirs {
        let lfs = git_dir.join("lfs");
        if requests.is_hosts_read_only(&lfs)
            && lfs.is_dir()
            && ResolvedPath::of(&lfs).links.is_empty()
        {
            // A `read_only` rule goes on holding.
            if !requests.is_restricted(&lfs) {
                requests.add(&lfs, OWN_VERSION);
                repositories.lfs.push(lfs);
            }
        }
    }
    Ok(repositories)
}

fn request_logs(
    repositories: &mut Repositories,
    requests: &mut MountRequests,
    credentials: &Concealment,
) {
    let mut own = BTreeSet::new();
    for log in &credentials.git_logs {
        let directory = log.git_dir.join("logs");
        if !requests.is_writable(&log.path) || !can_change(&log.path) {
            if requests.shows_host(&log.path) {
                protect_path(requests, &log.path, log.read_only_version());
            }
        } else if log.path.starts_with(&directory) {
            own.insert(directory.clone());
            repositories.logs.insert(directory);
        } else {
            own.insert(log.path.clone());
            repositories.fetch_heads.push(log.path.clone());
        }
    }
    for path in own {
        keep_in_place(
            requests,
            ResolvedPath::of(&path.with_file_name("")).directories,
        );
        requests.add(path, OWN_VERSION);
    }
}

/// Gives the job the project's configuration files without their credentials. Call it once the files
/// have been relocated.
pub fn scrub_configs(requests: &mut MountRequests, credentials: &Concealment) {
    for (file, text) in &credentials.git_files {
        // The job's own copy is without them already.
        let has_copy = requests.is_replaced(&ResolvedPath::of(file).end)
            || file.ends_with("config")
                && requests.is_replaced(&file.with_file_name(GUARD_DIRECTORY));
        if !has_copy {
            protect_path(requests, file, MountRequest::Text(text.clone()));
        }
    }
}
