//! Says whether the job made a protected path, when the run has ended.
//!
//! The warden's events decide. Where there is none, a file's identity and times may still prove that it
//! is the user's. With no proof, it is the job's.

use std::fs::{self, Metadata};
use std::path::Path;
use std::time::{Duration, SystemTime};

use super::journal::FileId;
use super::ledger::{Claim, Ledger};
use super::statements;
use crate::git;
use crate::held::dotenv;
use crate::os::clock::ctime;
use crate::os::resolved_path::ResolvedPath;
use crate::sandbox::search::protected_paths::Kind;

/// The job's processes can go on writing for a moment after the jail's first one has died.
const LAST_WRITES: Duration = Duration::from_millis(250);
/// With these, any directory becomes a git directory.
pub const PARTS_OF_GIT_DIR: [&str; 4] = ["HEAD", "commondir", "objects", "refs"];

impl Ledger {
    /// `path` has no symlink above its last name.
    pub fn is_jobs(&self, path: &Path, kind: &Kind) -> bool {
        let Ok(file) = path.symlink_metadata() else {
            return false;
        };
        if self.is_after_end(&file) {
            return false;
        }
        match self.claim_on(path) {
            Some(Claim::JobMade | Claim::JobChanged) => true,
            _ if self.protection_of(path).is_some() => false,
            _ if is_in_git_dir(path, kind) && self.has_job_made_git_dir(path) => true,
            Some(Claim::Outside) if self.claims.contains_key(path) => false,
            _ if self.files.contains(&FileId::of(&file)) => false,
            _ if self.is_blind => self.may_be_jobs(path, kind, &file),
            _ if is_reported(path, kind) => false,
            _ if *kind == Kind::Referenced && !self.is_named_before_it_was_made(path) => false,
            _ => self.has_changed(&file),
        }
    }

    /// Those of the executed `lines` of the `.env` at `file` that the job added.
    pub fn jobs_lines(&self, file: &Path, lines: &dotenv::Lines) -> dotenv::Lines {
        let real = ResolvedPath::of(file).end;
        let (Ok(entry), Ok(target)) = (file.symlink_metadata(), real.metadata()) else {
            return dotenv::Lines::new();
        };
        let has_changed = |path: &Path, it| self.is_exposed(path) && self.has_changed(it);
        let is_touched = file.ancestors().any(|it| self.touched.contains(it));
        let is_only_users = self.claims.get(file) == Some(&Claim::Outside) && real == file;
        let may_have_written = is_touched
            || !is_only_users && (has_changed(file, &entry) || has_changed(&real, &target));
        let is_saved_later = self.is_after_end(&entry) || self.is_after_end(&target);

        let known = self.statements.get(file);
        let is_jobs = |line: &&Vec<u8>| {
            let id = statements::id(line);
            // A new worktree may have a copy of the project's own.
            let is_users = self.statements.values().any(|it| it.users.contains(&id));
            let is_known = known.is_some_and(|it| it.jobs.contains(&id));
            !is_users && (is_known || may_have_written && !is_saved_later)
        };
        lines.iter().filter(is_jobs).cloned().collect()
    }

    /// Whether the user, or another run, made or changed `file` after the job had died.
    pub fn is_after_end(&self, file: &Metadata) -> bool {
        let Some(ended) = self.ended else {
            return false;
        };
        let is_old = self.started.is_some_and(|started| created(file) < started);
        let last_write = if is_old { ended } else { ended + LAST_WRITES };
        created(file) > ended || !file.is_dir() && ctime(file) > last_write
    }

    /// Whether `file` has changed since the job started.
    pub fn has_changed(&self, file: &Metadata) -> bool {
        self.started.is_some_and(|started| ctime(file) >= started)
    }

    pub fn is_new(&self, file: &Metadata) -> bool {
        self.started.is_some_and(|started| created(file) >= started)
    }

    pub fn is_in_users_git_dir(&self, path: &Path) -> bool {
        let directory = path.parent().and_then(FileId::at);
        directory.is_some_and(|it| self.files.contains(&it))
    }

    fn has_job_made_git_dir(&self, path: &Path) -> bool {
        let mut parts = PARTS_OF_GIT_DIR.iter().map(|it| path.with_file_name(it));
        !self.is_in_users_git_dir(path)
            && parts.any(|part| self.claims.get(&part) == Some(&Claim::JobMade))
    }

    fn may_be_jobs(&self, path: &Path, kind: &Kind, file: &Metadata) -> bool {
        // An old file gets a protected name when its directory is renamed, or becomes a git directory.
        let depends_on_directory = match kind {
            Kind::Listed(name) => name.contains('/'),
            _ => is_in_git_dir(path, kind) && !self.is_in_users_git_dir(path),
        };
        let directory = path.parent().and_then(|it| it.metadata().ok());
        let is_in_run = |it: Metadata| {
            self.has_changed(&it) && self.ended.is_none_or(|ended| ctime(&it) <= ended)
        };
        self.has_changed(file) || depends_on_directory && directory.is_some_and(is_in_run)
    }

    /// If not, the user made the reference during the run, to a path that was ordinary until then.
    fn is_named_before_it_was_made(&self, path: &Path) -> bool {
        let repository = git::tree_of(path).map(|tree| tree.join(".git"));
        self.reserved.contains(path) || repository.is_some_and(|it| self.is_claimed_by_job(&it))
    }
}

fn is_in_git_dir(path: &Path, kind: &Kind) -> bool {
    matches!(kind, Kind::GitConfig | Kind::GitHooks | Kind::GitLink(_)) && !path.ends_with(".git")
}

/// Whether the warden reports the making of `path`. It does not if the path has a listed name only
/// through a symlink, or on a filesystem that ignores case.
fn is_reported(path: &Path, kind: &Kind) -> bool {
    let names = match kind {
        Kind::Listed(name) if path.ends_with(name) => Path::new(name).iter().count(),
        Kind::GitConfig | Kind::GitHooks | Kind::GitLink(_) => 1,
        _ => return false,
    };
    path.ancestors().take(names).all(|path| {
        let entries = path.parent().into_iter().flat_map(fs::read_dir).flatten();
        let mut names = entries.flatten().map(|entry| entry.file_name());
        names.any(|name| Some(&*name) == path.file_name())
    })
}

/// Where the filesystem keeps no such time, that of the last change.
fn created(file: &Metadata) -> SystemTime {
    file.created().unwrap_or_else(|_| ctime(file))
}
