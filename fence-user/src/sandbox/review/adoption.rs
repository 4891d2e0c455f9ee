//! Finds the protected paths that the user has made during the run, and protects them from the job.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::account::Account;
use super::copies::Copies;
use super::journal::{Fact, FileId};
use super::ledger::{Claim, Ledger};
use super::statements;
use crate::git;
use crate::os::resolved_path::{ResolvedPath, can_change, location};
use crate::sandbox::plan::followed::{Copy, Followed, Protection};
use crate::sandbox::plan::holdings::{self, Survey};
use crate::sandbox::search::protected_paths::{Found, Kind, Search};

/// Where to look.
#[derive(Default)]
pub struct Leads {
    /// The names that were made or written from outside.
    pub names: BTreeSet<PathBuf>,
    /// The directories that were moved in, with all that they hold.
    pub trees: BTreeSet<PathBuf>,
}

impl Leads {
    pub fn is_empty(&self) -> bool {
        self.names.is_empty() && self.trees.is_empty()
    }
}

/// Returns the leads to follow once the new watches are in place, since the user may be quicker.
pub fn adopt(leads: Leads, search: &Search, account: &mut Account, copies: &mut Copies) -> Leads {
    let is_trusted = |path: &Path| {
        let path = location(path);
        !account.ledger.is_claimed_by_job(&path) && !git::is_run_time_file(&path)
    };
    let global = git::Config::global(&search.context);
    let found = search.near(&leads.names, &leads.trees, &global, &is_trusted);
    let is_watching_more = reserve(&found, account, copies);
    for git_dir in &found.git_dirs {
        let known = FileId::at(git_dir).filter(|id| !account.ledger.files.contains(id));
        if let Some(id) = known.filter(|_| is_users(git_dir, &account.ledger)) {
            account.note(git_dir, Fact::GitDir(id));
        }
    }
    for (path, kind) in &found.paths {
        let is_wanted = *kind == Kind::Referenced || is_users(&location(path), &account.ledger);
        if !is_wanted || statements::has_guard(path) || *kind == Kind::Locked {
            continue;
        }
        let resolved = ResolvedPath::of(path);
        for link in &resolved.links {
            protect(link, Protection::Pointer, search, account, copies);
        }
        if resolved.exists {
            protect(&resolved.end, Protection::of(kind), search, account, copies);
        }
    }
    for path in &leads.names {
        if account.ledger.reserved.contains(path)
            && is_users(path, &account.ledger)
            && path.exists()
        {
            protect(path, Protection::Executed, search, account, copies);
        }
    }
    if is_watching_more {
        leads
    } else {
        Leads::default()
    }
}

fn is_users(path: &Path, ledger: &Ledger) -> bool {
    ledger.claim_on(path) == Some(Claim::Outside)
}

/// Watches the paths that the user's new ones name, and that are missing. Returns whether there were any.
fn reserve(found: &Found, account: &mut Account, copies: &mut Copies) -> bool {
    let mut is_any = false;
    for path in found.missing.iter().chain(found.paths.keys()) {
        let ResolvedPath { end, exists, .. } = ResolvedPath::of(path);
        let ledger = &account.ledger;
        if !exists && is_open(&end, ledger) && !ledger.reserved.contains(&end) {
            account.note(&end, Fact::Reserved);
            if !copies.followed.contains_key(&end) {
                copies.follow(end, Followed::WATCHED);
            }
            is_any = true;
        }
    }
    is_any
}

fn is_open(path: &Path, ledger: &Ledger) -> bool {
    ledger.is_exposed(path)
        && ledger.protection_of(path).is_none()
        && !ledger.exempt.contains(path)
        && !ledger.is_claimed_by_job(path)
}

fn protect(
    path: &Path,
    mut protection: Protection,
    search: &Search,
    account: &mut Account,
    copies: &mut Copies,
) {
    let ledger = &account.ledger;
    let followed = copies.followed.get(path);
    // A symlink that the user has replaced with a file is to be held from now on.
    let was_link = followed.is_some_and(|it| it.protection == Some(Protection::Pointer));
    let is_followed = followed.is_some_and(|it| it.protection.is_some());
    if is_followed && !(was_link && protection == Protection::Executed) {
        return;
    }
    if copies.left_out.contains(path) || !is_open(path, ledger) && !ledger.users.contains_key(path)
    {
        return;
    }
    if let Some(tree) = git::removable_worktree(path, &search.project) {
        if !path.starts_with(&tree) {
            return;
        }
        protection = Protection::InWorktree(tree);
    } else {
        let above = path.ancestors().skip(1).filter(|it| ledger.is_searched(it));
        let movable = above.filter(|it| it.parent().is_some_and(can_change));
        let unrenamable = &mut copies.request.unrenamable;
        unrenamable.extend(movable.map(Into::into));
    }
    let copied = copies.followed.values().filter(|it| it.copy != Copy::None);
    let may_copy = account.held.is_some()
        && copied.count() < 2 * holdings::MAX_COPIES
        && Survey::of(path, &copies.left_out).is_some();
    account.note(path, Fact::Users(protection.clone(), FileId::at(path)));
    copies.adopt(path, protection, may_copy);
}
