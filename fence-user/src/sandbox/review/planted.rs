//! Picks out, from the protected paths that are there when a run has ended, what must not stay.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::ledger::{Claim, Ledger};
use super::{duplicates, statements};
use crate::git;
use crate::os::path_map;
use crate::os::resolved_path::{ResolvedPath, location};
use crate::sandbox::search::protected_paths::{Found, Kind};
use crate::sandbox::search::walk::Walk;

/// The protected paths that are the job's, or hold something that is.
pub fn among(found: &Found, ledger: &Ledger) -> BTreeMap<PathBuf, Kind> {
    let reserved = ledger.reserved.iter().map(|path| (path, &Kind::Referenced));
    let mut made = BTreeMap::new();
    for (path, kind) in found.paths.iter().chain(reserved) {
        if ledger.users.contains_key(path) || path.symlink_metadata().is_err() {
            continue;
        }
        let real = location(path);
        let is_open = ledger.is_exposed(&real) || ledger.reserved.contains(path);
        if ledger.protection_of(&real).is_some() || git::is_run_time_file(&real) {
            continue;
        }
        // The job may have given an ordinary file of the user's a protected name by a symlink.
        let links = ResolvedPath::of(path.parent().unwrap_or(path)).links;
        let is_jobs_link = |link: &PathBuf| {
            let is_new = link.symlink_metadata().is_ok_and(|it| ledger.is_new(&it));
            is_new && ledger.is_exposed(link) && ledger.is_jobs(link, &Kind::Locked)
        };
        if let Some(link) = links.into_iter().find(is_jobs_link) {
            made.insert(link, Kind::Referenced);
        } else if is_open && may_hold_jobs(&real, kind, ledger) {
            made.entry(real).or_insert(kind.clone());
        }
    }
    made
}

fn may_hold_jobs(path: &Path, kind: &Kind, ledger: &Ledger) -> bool {
    let mut inside = path_map::below(&ledger.claims, path);
    match kind {
        // The configuration of one of the user's repositories has a guard of its own.
        Kind::GitConfig if path.ends_with("config") && ledger.is_in_users_git_dir(path) => {
            !statements::has_guard(path) && ledger.is_claimed_by_job(path)
        }
        Kind::GitConfig => ledger.is_claimed_by_job(path) || ledger.is_jobs(path, kind),
        Kind::Locked => true,
        _ => inside.any(|(_, it)| *it != Claim::Outside) || ledger.is_jobs(path, kind),
    }
}

/// What it leads to is searched like any other repository.
pub fn is_harmless_pointer(path: &Path, git_dir: &Path, ledger: &Ledger) -> bool {
    let redirects_users = path.ends_with("commondir")
        && ledger.is_in_users_git_dir(path)
        && !path.with_file_name("gitdir").exists();
    let is_safe = |target: &PathBuf| {
        let target = ResolvedPath::of(target).end;
        ledger.is_searched(&target) && ledger.is_exposed(&target)
    };
    let targets = [git_dir.into(), git::common_dir(git_dir)];
    !redirects_users && targets.iter().all(is_safe)
}

/// What stays at and below `path`: the user's own, unchanged copies of that, and git's samples.
pub fn kept_in(path: &Path, kind: &Kind, ledger: &Ledger, others: &[Ledger]) -> BTreeSet<PathBuf> {
    let mut originals = duplicates::originals(path, kind, ledger);
    originals.retain(|original| !others.iter().any(|it| it.planted.contains(original)));
    let is_all_jobs = ledger.is_jobs(path, kind);
    let stays = |inner: &Path, is_directory: bool| {
        let is_users = match ledger.claim_on(inner) {
            _ if inner
                .symlink_metadata()
                .is_ok_and(|it| ledger.is_after_end(&it)) =>
            {
                true
            }
            Some(Claim::JobMade | Claim::JobChanged) => false,
            Some(Claim::Outside) if inner != path && ledger.claims.contains_key(inner) => true,
            _ => !is_all_jobs || ledger.protection_of(inner).is_some(),
        };
        let is_of_git = *kind == Kind::GitHooks
            && (inner == path && is_directory
                || inner.parent() == Some(path) && inner.extension() == Some("sample".as_ref()));
        let is_copy = |original: &PathBuf| {
            duplicates::is_copy(inner, &path_map::moved(inner, path, original))
        };
        is_users || is_of_git || !is_directory && originals.iter().any(is_copy)
    };
    let is_directory = path.symlink_metadata().is_ok_and(|it| it.is_dir());
    let mut kept = BTreeSet::from_iter(stays(path, is_directory).then(|| path.to_owned()));
    if is_directory {
        Walk::whole(path).each(|directory, entry| {
            let inner = directory.join(&entry.name);
            if stays(&inner, entry.kind.is_dir()) {
                kept.insert(inner);
            }
        });
    }
    kept
}
