//! Undoes what the job did to a real protected path: its version goes into the store, and the user's
//! last one comes back.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;

use super::account::Account;
use super::journal::Fact;
use super::ledger::{Claim, Ledger};
use crate::held::{self, Base, Entry, Held, Record, Tree};
use crate::os::directory::MAX_FILE;
use crate::sandbox::plan::followed::Protection;
use crate::sandbox::search::walk::Walk;

/// What the user had, as it was read at a moment when the job had not touched it.
#[derive(Default)]
pub struct LastVersions {
    pub base: Base,
    /// The user's later saves of files whose copies the job has changed. The base stays behind those.
    pub saves: BTreeMap<PathBuf, Vec<u8>>,
}

impl LastVersions {
    pub fn of(account: &Account) -> Self {
        let base = account.held.as_ref().and_then(|held| held.base().ok());
        Self {
            base: base.unwrap_or_default(),
            saves: BTreeMap::new(),
        }
    }

    /// Whether the store has what the user had at `path`, be that nothing.
    fn knows(&self, path: &Path) -> bool {
        let mut records = path.ancestors().filter_map(|it| self.base.get(it));
        match self.base.get(path) {
            Some(record) => !matches!(record, Record::Excluded | Record::Shared),
            None => matches!(records.next(), Some(Record::Directory { .. })),
        }
    }
}

/// Call it when the job has ended.
pub fn undo_all(account: &mut Account, last: &LastVersions) {
    if account.ledger.is_blind {
        claim_unmounted_changes(&mut account.ledger, last);
    }
    let ledger = &account.ledger;
    let claimed = ledger.claims.keys().filter(|it| ledger.is_overwritten(it));
    for path in Vec::from_iter(claimed.cloned()) {
        let file = path.symlink_metadata();
        if file.is_ok_and(|file| account.ledger.is_after_end(&file)) {
            account.ledger.mixed.insert(path);
        } else {
            undo(account, last, &path);
        }
    }
}

/// No mount kept the job from the protected paths of a linked worktree, so with no word of who changed
/// one, the job did.
fn claim_unmounted_changes(ledger: &mut Ledger, last: &LastVersions) {
    let unmounted = ledger
        .users
        .iter()
        .filter(|(_, it)| it.worktree().is_some());
    let mut paths = Vec::from_iter(unmounted.map(|(path, _)| path.clone()));
    for top in paths.clone().iter().filter(|it| !it.is_symlink()) {
        Walk::whole(top).each(|directory, entry| paths.push(directory.join(&entry.name)));
    }
    for path in paths {
        let file = path.symlink_metadata();
        if file.is_ok_and(|it| !it.is_dir() && ledger.has_changed(&it) && !ledger.is_after_end(&it))
            && !ledger.claims.contains_key(&path)
            && !Tree::real().is_ok_and(|tree| last.base.is_same_in(&tree, &path).unwrap_or(false))
        {
            ledger.claims.insert(path, Claim::JobChanged);
        }
    }
}

/// `path` is in a path of the user's, or is one. What cannot be undone is noted as left.
pub fn undo(account: &mut Account, last: &LastVersions, path: &Path) {
    let ledger = &account.ledger;
    let Some(protection) = ledger.protection_of(path) else {
        return;
    };
    let Some(&claim @ (Claim::JobMade | Claim::JobChanged)) = ledger.claims.get(path) else {
        return;
    };
    let is_missing = path.symlink_metadata().is_err();
    let worktree = protection.worktree();
    let is_as_before = || {
        let is_same = Tree::real().and_then(|tree| held::is_untouched(&last.base, &tree, path));
        last.knows(path) && is_same.unwrap_or(false)
    };
    if worktree.is_some_and(|tree| is_missing && !tree.join(".git").exists() || is_as_before()) {
        account.ledger.claims.remove(path);
        return;
    }
    let may_take = claim == Claim::JobMade || protection.is_executed();
    let undone = match &account.held {
        // No copy is made of a hidden file, and none of what the job made of it.
        Some(_) if *protection == Protection::Hidden => None,
        Some(held) if last.knows(path) => swap(held, last, path).ok(),
        Some(held) if may_take && !is_missing => take_as_new(held, path).ok(),
        _ => None,
    };
    account.note(path, undone.map_or(Fact::Left, |()| Fact::Undone));
}

/// Moves `path` into the store, as something that the user never had.
pub fn take_as_new(held: &Held, path: &Path) -> io::Result<()> {
    let mut recorder = held.recorder();
    recorder.record(path, Record::Absent);
    recorder.finish()?;
    held.take(path)
}

fn swap(held: &Held, last: &LastVersions, path: &Path) -> io::Result<()> {
    let users = Tree::real()?;
    let now = users.entry(path)?;
    let mode = match last.base.get(path) {
        Some(Record::File { mode, .. }) => Some(*mode),
        _ => None,
    };
    // A file that is replaced loses its mount again, which a job that writes in a loop would use again.
    let stays_in_place = mode.is_some()
        && path
            .symlink_metadata()
            .is_ok_and(|it| it.is_file() && it.nlink() == 1)
        && matches!(
            held.files().entry(path)?,
            Entry::File { .. } | Entry::Absent
        );

    let mut recorder = held.recorder();
    if stays_in_place {
        recorder.copy_entry(path)?;
    } else if now == Entry::Absent {
        held.files().remove(path)?;
    } else {
        held.take(path)?;
    }
    // The base may have been renewed since, from what the job had written.
    recorder.record_tree(path, last.base.node(path));
    recorder.finish()?;
    if !stays_in_place {
        held.restore(path)?;
    }

    let Some(mode) = mode.filter(|_| stays_in_place || last.saves.contains_key(path)) else {
        return Ok(());
    };
    let save = last.saves.get(path).cloned();
    let bytes = save.or_else(|| last.base.bytes(path, MAX_FILE));
    let bytes = bytes.ok_or(io::ErrorKind::FileTooLarge)?;
    users.set_mode(path, 0o600)?;
    let flags = OFlags::WRONLY | OFlags::TRUNC | OFlags::NONBLOCK;
    File::from(users.open(path, flags)?).write_all(&bytes)?;
    users.set_mode(path, mode)
}
