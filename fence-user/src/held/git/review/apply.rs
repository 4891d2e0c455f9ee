//! Makes one of the user's repositories look as the job left it. Each step finds out whether it has been
//! done, so an apply that was killed can be run again.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Result, bail};
use fence_core::printable::shown;

use super::large_files;
use super::moves::{Moves, has_new_operation};
use super::staged::IndexWork;
use super::users::Users;
use super::work::Work;
use crate::held::git::lock::Lock;
use crate::held::git::record::Checkout;
use crate::held::git::refs::Refs;
use crate::held::git::state::INDEX;
use crate::held::store::Held;

/// For each kind of operation, the file that marks it and the command that forgets it.
const QUITS: [(&str, &str); 7] = [
    ("rebase-merge/head-name", "rebase --quit"),
    ("rebase-apply/head-name", "rebase --quit"),
    ("rebase-apply/next", "am --quit"),
    ("MERGE_HEAD", "merge --quit"),
    ("sequencer/todo", "cherry-pick --quit"),
    ("CHERRY_PICK_HEAD", "cherry-pick --quit"),
    ("REVERT_HEAD", "revert --quit"),
];

/// Fails if another git's lock would stop [`apply`] half-way.
pub fn check_locks(held: &Held, work: &Work, users: &Users) -> Result<()> {
    let mut moves = Moves::new(work, users, &held.id);
    moves.adopt()?;
    users.clear_locks(&moves.changes)?;
    for checkout in &work.record().checkouts {
        if takes_index(work, users, &moves.refs, checkout) {
            let index = work.record().common.join(&checkout.worktree).join(INDEX);
            Lock::take(&index, &held.id)?;
        }
    }
    Ok(())
}

/// Adds to `lines` what it does.
pub fn apply(
    held: &Held,
    work: &Work,
    is_left_out: &dyn Fn(&Path) -> bool,
    lines: &mut Vec<String>,
) -> Result<()> {
    let users = Users::read(held, work.record())?;
    let mut moves = Moves::new(work, &users, &held.id);
    moves.adopt()?;
    carry_out(held, work, &users, &mut moves, lines)?;

    let users = Users::read(held, work.record())?;
    for checkout in &work.record().checkouts {
        let worktree = &checkout.worktree;
        if takes_index(work, &users, &users.refs, checkout) {
            let staged = IndexWork::of(work, checkout, is_left_out)?;
            staged.apply(work, &users, &held.id)?;
            for path in &staged.without_file {
                let path = shown(Path::new(OsStr::from_bytes(path)));
                lines.push(format!(
                    "the job changed {path} outside its sparse checkout; `git restore` writes that version"
                ));
            }
            if let Some(error) = staged.damage {
                bail!("what the job staged is left out, since it is damaged: {error:#}");
            }
        }
        if !work.state.operation(worktree).is_empty() {
            if work.state.operation(worktree) != work.repository.start.operation(worktree) {
                lines.push("the job left a merge, rebase or cherry-pick unfinished; its files may have conflict markers".into());
            }
        } else if is_at_jobs_commit(work, &users.refs, worktree)
            && !has_new_operation(work, &users, worktree)
        {
            forget_operation(&users, checkout)?;
        }
    }
    Ok(())
}

/// Objects go first, so that no ref ever names one that is missing.
pub fn carry_out(
    held: &Held,
    work: &Work,
    users: &Users,
    moves: &mut Moves,
    lines: &mut Vec<String>,
) -> Result<()> {
    lines.extend(large_files::bring(held, &work.record().common)?);
    let tips = moves.changes.tips();
    if !tips.is_empty() {
        work.send(&tips, &users.git, &users.git.existing(users.refs.tips())?)?;
    }
    users.change(&moves.changes)?;
    lines.append(&mut moves.lines);
    Ok(())
}

/// The job's index says what differs from the job's HEAD. Against another commit it would stage changes
/// that nobody made, so there the job's work shows as not staged.
fn takes_index(work: &Work, users: &Users, refs: &Refs, checkout: &Checkout) -> bool {
    let worktree = &checkout.worktree;
    (work.repository.has_staged(checkout) || !is_at_jobs_commit(work, &work.start, worktree))
        && refs.heads.contains_key(worktree)
        && !has_new_operation(work, users, worktree)
        && (is_at_jobs_commit(work, refs, worktree)
            || is_at_jobs_commit(work, &work.start, worktree))
}

fn is_at_jobs_commit(work: &Work, refs: &Refs, worktree: &Path) -> bool {
    let heads = work.job.heads.get(worktree).zip(refs.heads.get(worktree));
    heads.is_some_and(|(jobs, other)| jobs.commit == other.commit)
}

/// The job has finished what the user had begun, and their next commit must not finish it again.
fn forget_operation(users: &Users, checkout: &Checkout) -> Result<()> {
    let git = users.git_in(checkout);
    for (marker, words) in QUITS {
        let was_there = users.state.get(checkout.worktree.join(marker)).is_some();
        if was_there && git.git_dir.join(marker).exists() {
            git.call(words).run()?;
        }
    }
    Ok(())
}
