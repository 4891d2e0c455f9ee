//! git's reflogs and `FETCH_HEAD`, which can hold a URL with its login, as after `git pull URL`.
//!
//! git fails if it cannot append to a reflog, and replaces one by a rename, so no mount can stand in for
//! one that the job can write. There, the login is masked in the user's own file.

use std::fs;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use fence_core::credentials::{Reach, logins};

use super::findings::{Findings, MAX_COPY};
use crate::os::resolved_path::real_path;
use crate::sandbox::git;
use crate::sandbox::plan::requests::{By, MountRequest};
use crate::sandbox::search::walk::Walk;

/// How many entries of one repository's `logs` are looked at.
const MAX_ENTRIES: usize = 100_000;
/// A shorter login without a password is a user's name.
const MIN_TOKEN_LENGTH: usize = 16;
pub const MASK: u8 = b'*';

/// A log with a login that the job does not get.
#[derive(Clone)]
pub struct GitLog {
    /// With no symlink in it.
    pub path: PathBuf,
    /// Whether it is a hard link.
    pub has_other_name: bool,
    masked: Vec<u8>,
    reach: Reach,
}

/// A clone and a pull both write to `logs/HEAD`. So the logs of the refs, of which there can be thousands,
/// are read only if a login is found there or in `FETCH_HEAD`.
pub fn find(findings: &mut Findings, reach: &Reach) -> Vec<GitLog> {
    if reach.opens_everything() {
        return Vec::new();
    }
    let git_dirs = git_dirs(&findings.loaded.project);
    let heads = git_dirs
        .iter()
        .flat_map(|it| [it.join("logs/HEAD"), it.join("FETCH_HEAD")]);
    let mut logs = Vec::from_iter(heads.filter_map(|path| with_login(findings, reach, path)));
    if logs.is_empty() {
        return logs;
    }
    let mut of_refs = Vec::new();
    for git_dir in git_dirs {
        Walk::new(&git_dir.join("logs/refs"), MAX_ENTRIES).each(|directory, entry| {
            of_refs.push(directory.join(&entry.name));
        });
    }
    logs.extend(
        of_refs
            .into_iter()
            .filter_map(|path| with_login(findings, reach, path)),
    );
    logs
}

impl GitLog {
    /// What stands in for a log that is not masked in place.
    pub fn read_only_version(&self) -> MountRequest {
        if self.masked.len() > MAX_COPY {
            return MountRequest::Hidden(By::Policy);
        }
        MountRequest::Text(String::from_utf8_lossy(&self.masked).into())
    }

    /// Where the logins are in `text`, the log's content.
    pub fn logins_in(&self, text: &[u8]) -> Vec<Range<usize>> {
        closed_logins(text, &self.reach)
    }
}

/// Those of the project, its linked worktrees, and the submodules directly in it.
fn git_dirs(project: &Path) -> Vec<PathBuf> {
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

fn with_login(findings: &mut Findings, reach: &Reach, path: PathBuf) -> Option<GitLog> {
    let mut masked = findings.content(&path)?;
    let found = closed_logins(&masked, reach);
    if found.is_empty() {
        return None;
    }
    let place = findings
        .place(&path)
        .filter(|it| !findings.is_revealed(it))?;
    findings.note_hidden(&place);
    for range in found {
        masked[range].fill(MASK);
    }
    Some(GitLog {
        has_other_name: path.metadata().ok()?.nlink() > 1,
        path,
        reach: reach.clone(),
        masked,
    })
}

fn closed_logins(text: &[u8], reach: &Reach) -> Vec<Range<usize>> {
    let mut ranges = Vec::new();
    let mut offset = 0;
    for chunk in text.utf8_chunks() {
        for login in logins(chunk.valid()) {
            let written = &chunk.valid()[login.range.clone()];
            let is_secret = written.contains(':') || written.len() >= MIN_TOKEN_LENGTH;
            let is_masked = written.bytes().all(|byte| byte == MASK);
            if is_secret && !is_masked && !reach.opens_url(login.host) {
                ranges.push(offset + login.range.start..offset + login.range.end);
            }
        }
        offset += chunk.valid().len() + chunk.invalid().len();
    }
    ranges
}
