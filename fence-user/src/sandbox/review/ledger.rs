//! What a run's journal adds up to: which paths are the user's, and who last made or changed the others.
//!
//! The keeper applies each entry as it writes it. After a kill, reading the journal gives the same.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use fence_wire::warden::Actor;

use super::journal::{Entry, Fact, FileId, Journal};
use super::statements::{self, Statements};
use crate::held::Held;
use crate::os::path_map::{self, moved};
use crate::sandbox::plan::followed::Protection;

#[derive(Default)]
pub struct Ledger {
    /// `None` if only file rules are to be checked.
    pub project: Option<PathBuf>,
    pub protect_git: bool,
    pub roots: BTreeMap<PathBuf, Option<FileId>>,
    pub exempt: BTreeSet<PathBuf>,
    pub executed: Vec<PathBuf>,
    exposure: BTreeMap<PathBuf, bool>,
    pub reserved: BTreeSet<PathBuf>,
    /// `None` if the job never started.
    pub started: Option<SystemTime>,

    pub users: BTreeMap<PathBuf, Protection>,
    /// Those that the user has removed, as an editor or git does before it writes a file anew.
    removed: BTreeMap<PathBuf, Protection>,
    /// The user's protected files and git directories.
    pub files: HashSet<FileId>,
    /// Where each git directory that the user had at the start was last seen.
    pub git_dirs: BTreeMap<PathBuf, FileId>,
    /// A claim holds for all below its path that has no claim of its own.
    pub claims: BTreeMap<PathBuf, Claim>,
    pub statements: BTreeMap<PathBuf, Statements>,

    /// Where the job has ever made something new.
    pub planted: BTreeSet<PathBuf>,
    /// Where the job has ever made or written anything.
    pub touched: BTreeSet<PathBuf>,
    /// What was changed from outside while the job's version was there.
    pub mixed: BTreeSet<PathBuf>,
    /// The user's files that the job changed while no mount covered them.
    pub overwritten: BTreeSet<PathBuf>,
    /// The hidden files that the job opened likewise.
    pub opened: BTreeSet<PathBuf>,
    /// What the job did in the user's tree, and is still there.
    pub left: BTreeSet<PathBuf>,
    /// What the job did in the user's tree, and is in the store.
    pub taken: BTreeSet<PathBuf>,

    /// Whether events may be missing.
    pub is_blind: bool,
    /// When the job died. It is needed only if events may be missing.
    pub ended: Option<SystemTime>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Claim {
    /// The user made it, or the job of another run.
    Outside,
    JobMade,
    /// The job wrote to it or removed it.
    JobChanged,
}

impl Ledger {
    pub fn of(held: &Held) -> Self {
        let mut ledger = Self::default();
        for entry in Journal::entries_of(held) {
            ledger.apply(&entry);
        }
        ledger
    }

    /// Whether `entry` would change nothing, as the second write to a file does.
    pub fn knows(&self, Entry { path, fact }: &Entry) -> bool {
        match (fact, self.claims.get(path)) {
            (Fact::Written(Actor::Outside), Some(Claim::Outside)) => true,
            (Fact::Written(Actor::Job), Some(Claim::JobMade | Claim::JobChanged)) => true,
            (Fact::Opened, _) => self.opened.contains(path),
            _ => false,
        }
    }

    pub fn apply(&mut self, Entry { path, fact }: &Entry) {
        let owned = path.clone();
        match fact.clone() {
            Fact::Searched { protect_git } => {
                self.project = Some(owned);
                self.protect_git = protect_git;
            }
            Fact::Root(id) => _ = self.roots.insert(owned, id),
            Fact::Exempt => _ = self.exempt.insert(owned),
            Fact::Executed => self.executed.push(owned),
            Fact::Exposure { is_writable } => _ = self.exposure.insert(owned, is_writable),
            Fact::Reserved => _ = self.reserved.insert(owned),
            Fact::Users(protection, id) => {
                self.users.insert(owned, protection);
                self.files.extend(id);
            }
            Fact::GitDir(id) => {
                self.files.insert(id);
                self.git_dirs.insert(owned, id);
            }
            Fact::Started(time) => self.started = Some(time),
            Fact::Made(Actor::Job) => self.job_changed(path, Claim::JobMade),
            Fact::Written(Actor::Job) => self.job_changed(path, Claim::JobChanged),
            Fact::Removed(Actor::Job) => self.job_removed(path),
            Fact::Made(Actor::Outside) => self.saved(path),
            // The job's bytes are still in a file that is only written to.
            Fact::Written(Actor::Outside) if self.is_about_to_be_undone(path) => {}
            Fact::Written(Actor::Outside) => self.saved(path),
            Fact::Removed(Actor::Outside) => self.user_removed(path),
            Fact::Moved { from, by } => self.moved(&from, path, by),
            Fact::Opened => _ = self.opened.insert(owned),
            Fact::Undone => {
                path_map::remove_below(&mut self.claims, path);
                self.taken.insert(owned);
            }
            Fact::Left => {
                self.claims.remove(path);
                self.left.insert(owned);
            }
            Fact::Taken => _ = self.taken.insert(owned),
            Fact::Says { statements, by } => {
                self.statements
                    .entry(owned)
                    .or_default()
                    .read(statements, by);
            }
        }
    }

    fn job_changed(&mut self, path: &Path, claim: Claim) {
        let protection = self.protection_of(path);
        let is_new = protection.is_none() && claim == Claim::JobMade;
        if protection.is_some_and(|it| it.worktree().is_none()) {
            self.overwritten.insert(path.into());
        }
        if is_new {
            self.planted.insert(path.into());
        }
        self.touched.insert(path.into());
        if claim == Claim::JobMade {
            path_map::remove_below(&mut self.claims, path);
        } else if self.claims.get(path) == Some(&Claim::JobMade) {
            return;
        }
        self.claims.insert(path.into(), claim);
    }

    fn job_removed(&mut self, path: &Path) {
        path_map::remove_below(&mut self.claims, path);
        if self.protection_of(path).is_some() {
            self.job_changed(path, Claim::JobChanged);
        }
    }

    fn saved(&mut self, path: &Path) {
        if self.is_claimed_by_job(path) {
            // There, each statement has an author of its own.
            if statements::is_git_config(path) && self.protection_of(path).is_none() {
                return;
            }
            if self.claims.contains_key(path) {
                self.mixed.insert(path.into());
            }
        }
        path_map::remove_below(&mut self.claims, path);
        self.claims.insert(path.into(), Claim::Outside);
        self.users.extend(self.removed.remove_entry(path));
    }

    fn user_removed(&mut self, path: &Path) {
        // `git stash pop` or a rebase may bring the job's version back, as if the user had made it.
        let claims = path_map::remove_below(&mut self.claims, path).into_iter();
        let jobs = claims.filter(|(_, claim)| *claim != Claim::Outside);
        self.mixed.extend(jobs.map(|(path, _)| path));
        for (path, protection) in path_map::remove_below(&mut self.users, path) {
            // No search finds what only a rule protects.
            let is_ruled = protection == Protection::Ruled || !self.is_exposed(&path);
            if is_ruled && protection != Protection::Hidden {
                self.reserved.insert(path.clone());
            }
            self.removed.insert(path, protection);
        }
    }

    fn moved(&mut self, from: &Path, to: &Path, by: Actor) {
        if by == Actor::Job && self.protection_of(from).is_some() {
            self.job_removed(from);
            return self.job_changed(to, Claim::JobMade);
        }
        let mut claims = path_map::remove_below(&mut self.claims, from);
        let holds_jobs = claims.values().any(|claim| *claim != Claim::Outside);
        if by == Actor::Job {
            // A file of the user's that was not protected where it was may hold anything.
            claims.retain(|_, claim| *claim != Claim::Outside);
            claims.remove(from);
            self.job_changed(to, Claim::JobMade);
        } else {
            let was_jobs = self.is_claimed_by_job(from);
            path_map::remove_below(&mut self.claims, to);
            let claim = if was_jobs {
                Claim::JobMade
            } else {
                Claim::Outside
            };
            self.claims.insert(to.into(), claim);
            let is_leaving = self.is_searched(from) && !self.is_searched(to);
            if is_leaving && (holds_jobs || self.roots.contains_key(from)) {
                self.roots.entry(from.into()).or_default();
                self.exposure.entry(from.into()).or_insert(true);
            }
            path_map::copy_below(&mut self.exposure, from, to);
            path_map::move_below(&mut self.roots, from, to);
            path_map::copy_paths_below(&mut self.exempt, from, to);
            self.project = self.project.as_deref().map(|it| moved(it, from, to));
        }
        let claims = claims.into_iter();
        self.claims
            .extend(claims.map(|(path, claim)| (moved(&path, from, to), claim)));
        for (path, mut protection) in path_map::remove_below(&mut self.users, from) {
            if let Protection::InWorktree(tree) = &mut protection {
                *tree = moved(tree, from, to);
            }
            self.users.insert(moved(&path, from, to), protection);
        }
        path_map::move_below(&mut self.statements, from, to);
        path_map::move_below(&mut self.git_dirs, from, to);
        path_map::copy_paths_below(&mut self.reserved, from, to);
        path_map::copy_paths_below(&mut self.touched, from, to);
    }

    /// Counts what is at `path` as made by the job, whatever was known of it.
    pub fn give_to_job(&mut self, path: &Path) {
        path_map::remove_below(&mut self.users, path);
        path_map::remove_below(&mut self.claims, path);
        self.mixed.remove(path);
        self.claims.insert(path.into(), Claim::JobMade);
    }

    /// How the user's path that `path` is, or is in, is protected.
    pub fn protection_of(&self, path: &Path) -> Option<&Protection> {
        let mut ancestors = path.ancestors();
        let nearest =
            ancestors.find(|it| self.users.contains_key(*it) || self.exempt.contains(*it));
        self.users.get(nearest?)
    }

    /// The claim that holds for `path`. `None` if there is none, or only one from above a path of the
    /// user's.
    pub fn claim_on(&self, path: &Path) -> Option<Claim> {
        let mut ancestors = path.ancestors();
        let nearest =
            ancestors.find(|it| self.claims.contains_key(*it) || self.users.contains_key(*it));
        self.claims.get(nearest?).copied()
    }

    pub fn is_claimed_by_job(&self, path: &Path) -> bool {
        self.claim_on(path).is_some_and(|it| it != Claim::Outside)
    }

    /// Whether the job has changed `path`, which is in a path of the user's or is one.
    pub fn is_overwritten(&self, path: &Path) -> bool {
        self.is_claimed_by_job(path) && self.protection_of(path).is_some()
    }

    /// In a linked worktree, the job's version stays until the run ends, and the user may work on it.
    fn is_about_to_be_undone(&self, path: &Path) -> bool {
        let protection = self.protection_of(path);
        self.is_claimed_by_job(path) && protection.is_some_and(|it| it.worktree().is_none())
    }

    /// Whether the job could write at the real `path`, but for the protected list and the file rules.
    pub fn is_exposed(&self, path: &Path) -> bool {
        let nearest = path.ancestors().find_map(|it| self.exposure.get(it));
        nearest.copied().unwrap_or(true)
    }

    pub fn is_searched(&self, path: &Path) -> bool {
        path.ancestors().any(|it| self.roots.contains_key(it))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(facts: impl IntoIterator<Item = (&'static str, Fact)>) -> Ledger {
        let mut ledger = Ledger::default();
        let users = ("/p/a/.envrc", Fact::Users(Protection::Executed, None));
        for (path, fact) in [("/p", Fact::Root(None)), users].into_iter().chain(facts) {
            let path = path.into();
            ledger.apply(&Entry { path, fact });
        }
        ledger
    }

    fn moved_by(by: Actor, from: &str) -> Fact {
        let from = from.into();
        Fact::Moved { from, by }
    }

    #[test]
    fn a_directory_that_the_user_renames_keeps_both_sides_paths() {
        let ledger = after([
            ("/p/a/.vscode", Fact::Made(Actor::Job)),
            ("/elsewhere", moved_by(Actor::Outside, "/p/a")),
        ]);
        assert!(ledger.is_claimed_by_job("/elsewhere/.vscode/tasks.json".as_ref()));
        assert!(ledger.is_searched("/elsewhere/.vscode".as_ref()));
        assert!(ledger.protection_of("/elsewhere/.envrc".as_ref()).is_some());
    }

    #[test]
    fn a_file_of_the_users_that_the_job_moves_to_a_protected_name_is_the_jobs() {
        let ledger = after([
            ("/p/a/hooks", Fact::Made(Actor::Outside)),
            ("/p/.claude", moved_by(Actor::Job, "/p/a")),
        ]);
        assert!(ledger.is_claimed_by_job("/p/.claude/hooks".as_ref()));
        assert!(!ledger.is_claimed_by_job("/p/.claude/.envrc".as_ref()));
    }

    #[test]
    fn a_write_by_the_job_between_the_steps_of_a_save_is_to_be_undone() {
        let ledger = after([
            ("/p/a/.envrc", Fact::Removed(Actor::Outside)),
            ("/p/a/.envrc", Fact::Made(Actor::Outside)),
            ("/p/a/.envrc", Fact::Written(Actor::Job)),
            ("/p/a/.envrc", Fact::Written(Actor::Outside)),
        ]);
        assert!(ledger.is_overwritten("/p/a/.envrc".as_ref()));
    }
}
