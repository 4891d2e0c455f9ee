//! `fence apply --branch`: the job's commits, and one more for what it left uncommitted, on a new branch.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use bstr::ByteSlice;
use fence_core::printable::shown;

use super::apply::carry_out;
use super::moves::Moves;
use super::program::Git;
use super::snapshot;
use super::staged::{self, GITLINK, Listing, Staged, differing};
use super::users::Users;
use super::work::Work;
use crate::held::git::record::Checkout;
use crate::held::git::refs::{Id, Name, Refs};
use crate::held::git::state::INDEX;
use crate::held::store::Held;

pub struct Branch<'a> {
    pub held: &'a Held,
    pub name: Name,
    /// Whether the job's version of a path is to stay off the branch.
    pub is_left_out: &'a dyn Fn(&Path) -> bool,
    /// Whether the job has taken a path out of its index, and ignores it.
    pub is_untracked: &'a dyn Fn(&Path) -> bool,
    /// By working tree: the commit that has the work there.
    pub tips: BTreeMap<PathBuf, Id>,
    /// The changed files that no commit can have, as in a submodule that is not checked out.
    pub untrackable: BTreeSet<PathBuf>,
}

impl Branch<'_> {
    /// Makes the commit for one working tree, in `clean` only. Those inside it must have theirs.
    /// `files` are its changed paths.
    pub fn commit(&mut self, work: &Work, checkout: &Checkout, files: &[&Path]) -> Result<()> {
        let users = Users::read(self.held, work.record())?;
        let hash = work.record().hash;
        let head = |refs: &Refs| {
            refs.heads
                .get(&checkout.worktree)
                .map(|it| it.commit.clone())
        };
        let old = head(&work.start).flatten();
        let parent = head(&work.job).flatten().or(old.clone());
        let committed = staged::of_commit(&work.clean, hash, parent.as_ref())?;

        let inside = files
            .iter()
            .filter_map(|it| it.strip_prefix(&checkout.tree).ok());
        let mut paths = BTreeSet::from_iter(inside.map(|it| it.as_os_str().as_bytes().to_vec()));
        let foreign = paths.extract_if(.., |path| !is_own(path, &committed));
        self.untrackable
            .extend(foreign.map(|path| checkout.tree.join(OsStr::from_bytes(&path))));
        // The job's index is only a hint, and may be damaged.
        let tracked = self.touched_through_git(work, checkout, old.as_ref(), &committed);
        paths.extend(tracked.unwrap_or_default());
        let git = users.git_in(checkout);
        let mut edits = snapshot::edits(self.held.files(), &work.clean, &git, &committed, &paths)?;
        for path in committed.keys().filter(|path| !paths.contains(*path)) {
            if (self.is_untracked)(&checkout.tree.join(OsStr::from_bytes(path))) {
                edits.insert(path.clone(), None);
            }
        }
        for (tree, id) in &self.tips {
            let path = tree
                .strip_prefix(&checkout.tree)
                .map(|it| it.as_os_str().as_bytes());
            if let Ok(path) = path
                && committed.get(path).is_some_and(|it| it.mode == GITLINK)
            {
                let id = Some(id.clone());
                edits.insert(path.into(), Some(Staged { mode: GITLINK, id }));
            }
        }
        edits.retain(|path, it| committed.get(path) != it.as_ref());

        let tip = match parent {
            Some(parent) if edits.is_empty() => parent,
            parent => {
                let _ = std::fs::remove_file(work.clean.path().join(INDEX));
                if let Some(parent) = &parent {
                    work.clean
                        .git
                        .call("read-tree")
                        .arg(parent.as_str())
                        .run()?;
                }
                staged::edit(&work.clean, &edits)?;
                let tree = work.clean.git.call("write-tree --missing-ok").id()?;
                self.commit_tree(work, &users, &git, &tree, parent.as_ref())?
            }
        };
        if Some(&tip) != old.as_ref() || checkout.tree == self.held.about.project {
            self.tips.insert(checkout.tree.clone(), tip);
        }
        Ok(())
    }

    /// Fails if the branch cannot be made in the repository of `work`.
    pub fn check(&self, work: &Work) -> Result<()> {
        let users = Users::read(self.held, work.record())?;
        let Some(tip) = self.tips_of(work).into_iter().next() else {
            return Ok(());
        };
        let name = &self.name;
        let is_free = !users.refs.is_in_the_way_of(name) && !users.has_odd_ref(name);
        ensure!(
            is_free && users.refs.named.get(name).is_none_or(|it| *it == tip),
            "{} already has a branch {name}, or one in the way of that name; choose another",
            shown(work.place())
        );
        Ok(())
    }

    /// Makes the branch, and keeps the job's other branches, tags and stashes too.
    pub fn publish(&self, work: &Work, lines: &mut Vec<String>) -> Result<()> {
        let users = Users::read(self.held, work.record())?;
        let mut moves = Moves::new(work, &users, &self.held.id);
        let tips = self.tips_of(work);
        for (number, tip) in tips.iter().enumerate() {
            // The worktrees of one repository share its branches.
            let name = if number == 0 {
                moves.set(&self.name, tip);
                self.name.clone()
            } else {
                moves.set_aside(&self.name, tip)?
            };
            moves.lines.push(format!(
                "{} has the job's work, at {}",
                name.described(),
                tip.short()
            ));
        }
        moves.add_beside(&tips)?;
        carry_out(self.held, work, &users, &mut moves, lines)
    }

    fn tips_of(&self, work: &Work) -> Vec<Id> {
        let checkouts = work.record().checkouts.iter();
        checkouts
            .filter_map(|it| self.tips.get(&it.tree).cloned())
            .collect()
    }

    /// The tracked paths that the job committed or staged. Such a file may be as it was at the start,
    /// and still differ from the job's last commit.
    fn touched_through_git(
        &self,
        work: &Work,
        checkout: &Checkout,
        old: Option<&Id>,
        committed: &Listing,
    ) -> Result<Vec<Vec<u8>>> {
        let hash = work.record().hash;
        let worktree = &checkout.worktree;
        let old_head = staged::of_commit(&work.clean, hash, old)?;
        let old_index = staged::of_index(&work.clean, hash, &work.repository.start, worktree)?;
        let index = staged::of_index(&work.raw, hash, &work.state, worktree)?;
        let skipped = staged::skipped(&work.raw)?;
        let mut paths = differing(&old_head, committed);
        paths.extend(differing(&old_index, &index));
        paths.retain(|path| {
            let full = checkout.tree.join(OsStr::from_bytes(path));
            let is_present = || self.held.path_of(&full).symlink_metadata().is_ok();
            is_own(path, committed)
                && (index.contains_key(*path) || !is_present())
                && !skipped.contains(*path)
                && !(self.is_left_out)(&full)
        });
        Ok(paths.into_iter().cloned().collect())
    }

    /// If an apply that was killed has made the same commit, returns that.
    fn commit_tree(
        &self,
        work: &Work,
        users: &Users,
        git: &Git,
        tree: &Id,
        parent: Option<&Id>,
    ) -> Result<Id> {
        let clean = &work.clean.git;
        if let Some(existing) = users.refs.named.get(&self.name) {
            let call = clean
                .call("log --max-count=1 --format=%T%x20%P")
                .arg(existing.as_str());
            let output = call.output().unwrap_or_default();
            let ids = output.trim_ascii().split_str(" ").filter_map(Id::parse);
            if ids.eq([tree].into_iter().chain(parent).cloned()) {
                return Ok(existing.clone());
            }
        }
        let message = format!("Uncommitted work of fence run {}", self.held.id);
        clean.commit(git, tree, parent, &message)
    }
}

/// Whether this repository can track `path`: it is a plain path, and not in `.git` or a submodule.
fn is_own(path: &[u8], committed: &Listing) -> bool {
    let is_plain =
        |name: &[u8]| !matches!(name, b"" | b"." | b"..") && !name.eq_ignore_ascii_case(b".git");
    let mut above = path
        .find_iter("/")
        .filter_map(|end| committed.get(&path[..end]));
    path.split_str("/").all(is_plain) && above.all(|it| it.mode != GITLINK)
}
