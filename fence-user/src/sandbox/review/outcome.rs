//! What the user is told of the protected paths when a run has ended.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use fence_core::policy::Context;
use fence_core::printable::{printable, shown};
use fence_core::receipt::limits::{self, Overwritten};
use fence_core::receipt::{Limit, Waiting};
use fence_core::warning::Warning;

use super::account::Account;
use super::ledger::{Claim, Ledger};
use super::tracked;
use crate::sandbox::search::protected_paths::Found;

/// How many paths one line names.
const MAX_NAMED: usize = 10;

/// What became of the protected paths.
#[derive(Default, serde::Serialize, serde::Deserialize)]
pub struct ChangedPaths {
    /// Those that the job made or changed in the user's own tree.
    pub paths: BTreeSet<OsString>,
    pub held: Waiting,
    pub warnings: Vec<Warning>,
}

impl ChangedPaths {
    /// The last step of a run's work.
    pub(super) fn close(mut self, account: Account, context: &Context) -> Self {
        match account.close(context) {
            Ok(waiting) => self.held = waiting,
            Err(error) => self.warnings.push(Warning::Problem(format!(
                "cannot list what is held, so look with `fence diff`: {}",
                printable(&format!("{error:#}"))
            ))),
        }
        self
    }
}

#[derive(Default)]
pub struct Outcome {
    changed: ChangedPaths,
    /// What the user had just made when the job wrote to it, so that no version of theirs was kept.
    overwritten: BTreeSet<PathBuf>,
    /// What the job made and the user then changed.
    mixed: BTreeSet<PathBuf>,
    /// What was replaced while nobody watched.
    unexplained: BTreeSet<PathBuf>,
}

impl Outcome {
    pub fn note_taking(&mut self, path: &Path, ledger: &Ledger) {
        if ledger.claims.get(path) == Some(&Claim::JobChanged) && !ledger.planted.contains(path) {
            self.overwritten.insert(path.into());
        }
    }

    pub fn note_renamed(&mut self, path: &Path, new: &Path) {
        self.changed.paths.insert(path.into());
        self.problem(format!(
            "other programs execute {}, and fence's state directory cannot take it, so the job's version is now {}",
            shown(path),
            shown(new)
        ));
    }

    pub fn note_failure(&mut self, path: &Path, error: &anyhow::Error) {
        self.changed.paths.insert(path.into());
        self.problem(format!(
            "cannot hold the job's {}, so check it before anything executes it: {}",
            shown(path),
            printable(&format!("{error:#}"))
        ));
    }

    /// `found` is what the last search found.
    pub fn note_search(&mut self, found: &Found, ledger: &Ledger) {
        if let Some(directory) = found.unfinished.first() {
            self.incident(limits::search_unfinished(directory));
        }
        let is_protected = |path: &Path| {
            let mut ancestors = path.ancestors();
            ancestors.any(|it| found.paths.contains_key(it) || ledger.reserved.contains(it))
        };
        let is_changed_later = |path: &&PathBuf| {
            let file = path.symlink_metadata();
            ledger.is_claimed_by_job(path) && file.is_ok_and(|it| ledger.is_after_end(&it))
        };
        let later = ledger.claims.keys().filter(is_changed_later);
        for path in ledger.mixed.iter().chain(later) {
            if is_protected(path) && path.exists() && !ledger.taken.contains(path) {
                self.mixed.insert(path.clone());
            }
        }
        for path in ledger.users.keys().filter(|_| ledger.is_blind) {
            let file = path.symlink_metadata();
            if !ledger.claims.contains_key(path)
                && !ledger.taken.contains(path)
                && ledger.is_searched(path)
                && file.is_ok_and(|it| {
                    it.is_file() && ledger.has_changed(&it) && !ledger.is_after_end(&it)
                })
            {
                self.unexplained.insert(path.clone());
            }
        }
    }

    /// Says that `path` was not looked after for a part of the run.
    pub fn note_unwatched(&mut self, path: &Path, why: &str) {
        let limit = limits::files_unwatched(path, printable(why));
        self.changed.warnings.push(Warning::Limit(limit));
    }

    pub fn finish(mut self, account: &Account) -> ChangedPaths {
        let ledger = &account.ledger;
        if !ledger.opened.is_empty() {
            self.incident(limits::hidden_opened(listed(&ledger.opened)));
        }
        let undone = &ledger.overwritten - &ledger.left;
        let undone = &undone | &self.overwritten;
        let both = [
            (&undone, Overwritten::Undone),
            (&ledger.left, Overwritten::Left),
        ];
        let each = both.into_iter().filter(|(paths, _)| !paths.is_empty());
        let each = each.map(|(paths, outcome)| limits::protected_written(listed(paths), outcome));
        // A receipt has each limit once.
        if let Some(limit) = each.reduce(|first, second| Limit {
            text: format!("{} {}", first.text, second.text),
            ..first
        }) {
            self.incident(limit);
        }
        if !self.mixed.is_empty() {
            self.problem(format!(
                "the job wrote {}, which then changed from outside the fence and so stays; check it, since other programs execute it",
                listed(&self.mixed)
            ));
        }
        if !self.unexplained.is_empty() {
            self.problem(format!(
                "{} changed while fence could not tell who changes files, and stays; check it before anything executes it",
                listed(&self.unexplained)
            ));
        }
        if let Some(held) = &account.held {
            let run = &held.id;
            let tracked = BTreeSet::from_iter(tracked::out_of_step(held, ledger));
            if !tracked.is_empty() {
                self.problem(format!(
                    "git has the job's version of {}, which is held, so `git status` shows a change there and `git commit -a` would commit it; to get that version, run `fence apply {run} -- PATH`",
                    listed(&tracked)
                ));
            }
        }
        let all = [&ledger.taken, &ledger.left, &self.mixed, &self.unexplained];
        let all = all.into_iter().flatten().map(OsString::from);
        self.changed.paths.extend(all);
        self.changed
    }

    fn incident(&mut self, limit: Limit) {
        self.problem(limit.text.clone());
        self.changed.warnings.push(Warning::Limit(limit));
    }

    fn problem(&mut self, text: String) {
        self.changed.warnings.push(Warning::Problem(text));
    }
}

fn listed(paths: &BTreeSet<PathBuf>) -> String {
    let named = Vec::from_iter(paths.iter().take(MAX_NAMED).map(|path| shown(path)));
    match paths.len() - named.len() {
        0 => named.join(", "),
        more => format!("{} and {more} more", named.join(", ")),
    }
}
