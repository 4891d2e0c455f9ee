//! git's reflogs and `FETCH_HEAD`, which can hold a URL with its login, as after `git pull URL`.

use std::fs;
use std::path::{Path, PathBuf};

use fence_core::credentials::Reach;

use super::findings::{Findings, MAX_COPY};
use crate::git;
use crate::os::resolved_path::real_path;
use crate::sandbox::plan::requests::{By, MountRequest};
use crate::sandbox::plan::scrubber::Scrubber;
use crate::sandbox::search::walk::Walk;

/// How many entries of one repository's `logs` are looked at.
const MAX_ENTRIES: usize = 100_000;

/// A log with a login that the job does not get.
#[derive(Clone)]
pub struct GitLog {
    /// With no symlink in it.
    pub path: PathBuf,
    pub git_dir: PathBuf,
    masked: Vec<u8>,
}

/// A clone and a pull both write to `logs/HEAD`. So the logs of the refs, of which there can be thousands,
/// are read only if a login is found there or in `FETCH_HEAD`.
pub fn find(
    findings: &mut Findings,
    git_dirs: &[PathBuf],
    reach: &Reach,
    scrubber: &Scrubber,
) -> Vec<GitLog> {
    let mut logs = Vec::new();
    if reach.opens_everything() {
        return logs;
    }
    for git_dir in git_dirs {
        for name in ["logs/HEAD", "FETCH_HEAD"] {
            logs.extend(with_login(findings, scrubber, git_dir, git_dir.join(name)));
        }
    }
    if logs.is_empty() {
        return logs;
    }
    for git_dir in git_dirs {
        Walk::new(&git_dir.join("logs/refs"), MAX_ENTRIES).each(|directory, entry| {
            logs.extend(with_login(
                findings,
                scrubber,
                git_dir,
                directory.join(&entry.name),
            ));
        });
    }
    logs
}

impl GitLog {
    /// What stands in for a log that the job cannot write.
    pub fn read_only_version(&self) -> MountRequest {
        if self.masked.len() > MAX_COPY {
            return MountRequest::Hidden(By::Policy);
        }
        MountRequest::Text(String::from_utf8_lossy(&self.masked).into())
    }
}

/// Those of the project, its linked worktrees, and the submodules directly in it.
pub fn git_dirs(project: &Path) -> Vec<PathBuf> {
    let Some(common) = git::git_dir(project).and_then(|it| real_path(&git::common_dir(&it))) else {
        return Vec::new();
    };
    let mut all = Vec::new();
    for name in ["modules", "worktrees"] {
        let entries = fs::read_dir(common.join(name)).into_iter().flatten();
        all.extend(entries.flatten().map(|entry| entry.path()));
    }
    all.push(common);
    all
}

fn with_login(
    findings: &mut Findings,
    scrubber: &Scrubber,
    git_dir: &Path,
    path: PathBuf,
) -> Option<GitLog> {
    let text = findings.content(&path)?;
    let masked = scrubber.git_log(&path, &text);
    if masked == text {
        return None;
    }
    let place = findings
        .place(&path)
        .filter(|it| !findings.is_revealed(it))?;
    findings.note_hidden(&place);
    Some(GitLog {
        path,
        git_dir: git_dir.into(),
        masked,
    })
}
