//! Compares the protected paths at the end of a run with what they were at its start.

use std::fs;
use std::path::{Path, PathBuf};

use fence_core::receipt::limits::{self, Limit, Unsearched};

use crate::os::resolved_path::{ResolvedPath, location};
use crate::sandbox::git;
use crate::sandbox::plan::watch::{FileWatch, PathState, ctime};
use crate::sandbox::search::dotenv;
use crate::sandbox::search::protected_paths::{Found, Kind};

/// What has become of a protected path since the start.
pub enum Change {
    /// It did not exist. The path has no symlink above it.
    Appeared(PathBuf, Kind),
    /// It existed, and has been replaced or changed.
    Altered(PathBuf),
    /// A `.env` has these new lines that execute.
    Dotenv(PathBuf, dotenv::Lines),
}

/// Returns what has changed, and a limit if the search could not finish. Call it after the job's last
/// process has exited.
pub fn find(watch: &FileWatch) -> (Vec<Change>, Option<Limit>) {
    let mut changes = of_known_paths(watch);
    let Some(search) = &watch.search else {
        return (changes, None);
    };
    // The user may have changed their git configuration during the run.
    let found = search.run(&git::Config::global(&search.context));
    changes.extend(of_other_paths(watch, &found));
    changes.extend(of_dotenvs(watch, &found));
    let too_big = found.unfinished.first();
    let limit = too_big.map(|directory| limits::search_unfinished(Unsearched::TooBig(directory)));
    (changes, limit)
}

fn of_known_paths(watch: &FileWatch) -> Vec<Change> {
    let mut changes = Vec::new();
    for (path, before) in &watch.known {
        let now = PathState::of(path);
        if before.entry.is_none() {
            if now.entry.is_some() {
                changes.push(Change::Appeared(location(path), Kind::Referenced));
            }
        } else if before.entry != now.entry {
            changes.push(Change::Altered(path.into()));
        } else if before.target != now.target && !watch.relocated.contains(path) {
            changes.push(match before.target {
                None => Change::Appeared(ResolvedPath::of(path).end, Kind::Referenced),
                Some(_) => Change::Altered(path.into()),
            });
        }
    }
    changes
}

fn of_other_paths(watch: &FileWatch, found: &Found) -> Vec<Change> {
    let is_known =
        |path: &Path| watch.known.contains_key(path) || watch.known.contains_key(&location(path));
    let mut changes = Vec::new();
    for (path, kind) in &found.paths {
        // For a symlink inside a new protected directory, report only the directory.
        let is_inside = || {
            let mut above = path.ancestors().skip(1);
            above.any(|above| found.paths.contains_key(above) && !is_known(above))
        };
        if is_known(path) || !watch.is_exposed(path) || *kind == Kind::Referenced && is_inside() {
            continue;
        }
        changes.push(Change::Appeared(location(path), kind.clone()));
    }
    changes
}

fn of_dotenvs(watch: &FileWatch, found: &Found) -> Vec<Change> {
    // A new worktree may have a copy of the project's own.
    let old = dotenv::Lines::from_iter(watch.found.dotenvs.values().flatten().cloned());
    let mut changes = Vec::new();
    for (file, lines) in &found.dotenvs {
        let new = lines - &old;
        // Behind a link of the user's, only the target can have changed.
        let is_old_link = file
            .symlink_metadata()
            .is_ok_and(|link| link.is_symlink() && ctime(&link) < watch.started);
        let is_exposed = match fs::read_link(file) {
            Ok(target) if is_old_link => watch.is_exposed(&file.with_file_name("").join(target)),
            _ => watch.is_exposed(file),
        };
        if !new.is_empty() && is_exposed {
            changes.push(Change::Dotenv(location(file), new));
        }
    }
    changes
}
