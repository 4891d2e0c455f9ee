//! Decides what becomes of each ref that the job moved. No ref of the user's is deleted or loses a
//! commit, and no commit of the job's is left without a name.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::Result;
use bstr::ByteSlice;
use fence_wire::RunId;

use super::users::{RefChanges, Update, Users};
use super::work::Work;
use crate::held::git::record::Checkout;
use crate::held::git::refs::{BRANCHES, Head, Id, Name, REMOTES, Refs, TAGS};
use crate::held::git::repository::Origin;

/// git would take a branch or tag whose name starts so for another ref.
const RESERVED: [&str; 5] = ["heads", "refs", "remotes", "stash", "tags"];

pub struct Moves<'a> {
    work: &'a Work,
    users: &'a Users,
    run: &'a RunId,
    /// The user's refs as they will be.
    pub refs: Refs,
    pub changes: RefChanges,
    pub lines: Vec<String>,
    /// The branches that must not move, and why.
    fixed: BTreeMap<Name, &'static str>,
    /// The name that the job's version of a ref gets, if it cannot have its own.
    asides: BTreeMap<Name, Name>,
}

impl<'a> Moves<'a> {
    pub fn new(work: &'a Work, users: &'a Users, run: &'a RunId) -> Self {
        Self {
            work,
            users,
            run,
            refs: users.refs.clone(),
            changes: RefChanges::default(),
            lines: Vec::new(),
            fixed: BTreeMap::new(),
            asides: BTreeMap::new(),
        }
    }

    /// Makes the repository look as the job left it.
    pub fn adopt(&mut self) -> Result<()> {
        let checkouts = self.work.record().checkouts.iter();
        let following = Vec::from_iter(checkouts.filter(|it| self.follows_job(&it.worktree)));
        for (worktree, head) in &self.users.refs.heads {
            let is_following = following.iter().any(|it| it.worktree == *worktree);
            let has_tree = !self.users.is_bare || worktree != Path::new("");
            if !is_following && has_tree {
                let why = "you have it checked out";
                self.fixed.extend(head.branch.clone().map(|it| (it, why)));
            }
            if !is_following || !self.work.state.operation(worktree).is_empty() {
                let waiting = self.users.state.branch_in_waiting(worktree);
                let waiting = waiting.and_then(|it| Name::parse(&it));
                self.fixed
                    .extend(waiting.map(|it| (it, "a rebase or bisection of it is unfinished")));
            }
        }
        self.move_refs(self.work.moved().collect())?;
        for checkout in following {
            self.move_head(checkout)?;
        }
        for checkout in &self.work.record().checkouts {
            self.explain_staying_head(&checkout.worktree);
        }
        self.keep_the_rest()
    }

    /// Moves no ref that exists, and only names what the commits `named` do not contain.
    pub fn add_beside(&mut self, named: &[Id]) -> Result<()> {
        let existing = self.users.refs.named.keys().cloned();
        self.fixed
            .extend(existing.map(|it| (it, "--branch moves no other ref")));
        let unborn = self
            .users
            .refs
            .heads
            .values()
            .filter_map(|it| it.branch.clone());
        self.fixed
            .extend(unborn.map(|it| (it, "you have it checked out")));
        let mut wanted = Vec::new();
        for (name, id) in self.work.moved() {
            if !name.is_in(BRANCHES) || !self.work.clean.git.reaches(named, id)? {
                wanted.push((name, id));
            }
        }
        self.move_refs(wanted)?;
        self.keep_the_rest()
    }

    pub fn set(&mut self, name: &Name, id: &Id) {
        let old = self.refs.named.insert(name.clone(), id.clone());
        if old.as_ref() != Some(id) {
            let update = Update {
                old: self.users.refs.named.get(name).cloned(),
                new: id.clone(),
            };
            self.changes.updates.insert(name.clone(), update);
        }
        for head in self.refs.heads.values_mut() {
            if head.branch.as_ref() == Some(name) {
                head.commit = Some(id.clone());
            }
        }
    }

    /// Whether the user has left this HEAD alone. An apply that was killed may have moved it part of the way.
    fn follows_job(&self, worktree: &Path) -> bool {
        let Work { start, job, .. } = self.work;
        let (Some(users), Some(jobs)) =
            (self.users.refs.heads.get(worktree), job.heads.get(worktree))
        else {
            return false;
        };
        let Some(old) = start.heads.get(worktree) else {
            let is_empty = self.work.repository.origin == Origin::Job && users.commit.is_none();
            return is_empty || users == jobs;
        };
        let is_unmoved =
            users.commit == old.commit && [&old.branch, &jobs.branch].contains(&&users.branch);
        let jobs_version = users.branch.as_ref().and_then(|it| job.named.get(it));
        let is_advanced = users.branch == old.branch
            && jobs_version.is_some_and(|it| users.commit.as_ref() == Some(it));
        !has_new_operation(self.work, self.users, worktree)
            && (is_unmoved || is_advanced || users == jobs)
    }

    fn move_refs(&mut self, wanted: Vec<(&Name, &Id)>) -> Result<()> {
        let is_empty = self.users.refs.named.is_empty();
        let taken = taken_names(&self.users.refs);
        let mut blocked = Vec::new();
        for (name, id) in wanted {
            if name.is_in(REMOTES) && !is_empty {
                continue;
            }
            let Some(users) = self.refs.named.get(name).cloned() else {
                match self.obstacle_to_new(name, &taken) {
                    Some(why) => blocked.push((name, id, why)),
                    None => self.announce(name, id, "is new, at"),
                }
                continue;
            };
            let is_branch = name.is_in(BRANCHES);
            if users == *id || is_branch && self.work.clean.git.reaches([&users], id)? {
                continue;
            }
            match self.obstacle_to_advance(name, &users, id)? {
                Some(why) => blocked.push((name, id, why)),
                None => self.announce(name, id, "advanced to"),
            }
        }
        // Last, since the job may have used the name that one of these would get.
        for (name, id, why) in blocked {
            let aside = self.set_aside(name, id)?;
            self.lines.push(format!(
                "the job's {} is {aside}, since {why}",
                name.described()
            ));
            self.asides.insert(name.clone(), aside);
        }
        Ok(())
    }

    fn announce(&mut self, name: &Name, id: &Id, change: &str) {
        self.set(name, id);
        if self.work.repository.origin == Origin::User {
            self.lines
                .push(format!("{} {change} {}", name.described(), id.short()));
        }
    }

    fn obstacle_to_new(&self, name: &Name, taken: &BTreeSet<&[u8]>) -> Option<&'static str> {
        let short = name.short();
        let first = short.split_str("/").next().unwrap_or_default();
        let is_ambiguous = taken.contains(short)
            || taken.contains(&[first, b"/"].concat()[..])
            || RESERVED.iter().any(|it| it.as_bytes() == first)
            || short == b"HEAD"
            || short.ends_with(b"_HEAD")
            || short.starts_with(b"-");
        if self.refs.is_in_the_way_of(name) || self.users.has_odd_ref(name) {
            Some("a ref of yours is in the way")
        } else if is_ambiguous && !name.is_in(REMOTES) {
            Some("git would mistake that name for something else")
        } else {
            self.fixed.get(name).copied()
        }
    }

    fn obstacle_to_advance(
        &self,
        name: &Name,
        users: &Id,
        id: &Id,
    ) -> Result<Option<&'static str>> {
        let git = &self.work.clean.git;
        let old = self.work.start.named.get(name);
        Ok(if name.is_in(TAGS) {
            Some("you have another of that name")
        } else if old == Some(users) && !git.reaches([id], users)? {
            Some("the job rewrote it")
        } else if old != Some(users) && !self.is_between(old, users, id)? {
            Some("you have moved it too")
        } else {
            self.fixed.get(name).copied()
        })
    }

    /// If the user has moved a branch back, advancing it would undo that.
    fn is_between(&self, old: Option<&Id>, users: &Id, jobs: &Id) -> Result<bool> {
        let git = &self.work.clean.git;
        Ok(git.reaches([jobs], users)? && old.map_or(Ok(true), |old| git.reaches([users], old))?)
    }

    /// Gives `id` the name `fence-RUN/NAME`, or another if that has other commits.
    pub fn set_aside(&mut self, name: &Name, id: &Id) -> Result<Name> {
        let mut aside = name.below(&format!("fence-{}", self.run));
        for number in 2.. {
            let is_usable = match self.refs.named.get(&aside) {
                Some(old) if old == id => true,
                Some(old) => {
                    aside.is_in(BRANCHES)
                        && !self.is_checked_out(&aside)
                        && self.work.clean.git.reaches([id], old)?
                }
                None => !self.refs.is_in_the_way_of(&aside),
            };
            if is_usable {
                break;
            }
            aside = name.below(&format!("fence-{}-{number}", self.run));
        }
        self.set(&aside, id);
        Ok(aside)
    }

    fn is_checked_out(&self, branch: &Name) -> bool {
        let mut heads = self.refs.heads.values();
        heads.any(|head| head.branch.as_ref() == Some(branch))
    }

    fn move_head(&mut self, checkout: &Checkout) -> Result<()> {
        let users = self.refs.heads[&checkout.worktree].clone();
        let jobs = &self.work.job.heads[&checkout.worktree];
        if jobs.branch.is_some() && jobs.branch == users.branch {
            return Ok(());
        }
        let aside = jobs.branch.as_ref().and_then(|it| self.asides.get(it));
        let branch = jobs.branch.iter().chain(aside).find(|it| {
            self.refs.named.get(it) == jobs.commit.as_ref() && !self.fixed.contains_key(it)
        });
        let head = Head {
            branch: branch.cloned(),
            commit: jobs.commit.clone(),
        };
        let place = match (&head.branch, &head.commit) {
            _ if head == users => return Ok(()),
            (Some(branch), _) => format!("on {}", branch.described()),
            (None, Some(id)) => format!("detached at {}", id.short()),
            (None, None) => return Ok(()),
        };
        if self.work.repository.origin == Origin::User {
            self.lines.push(format!("HEAD is now {place}"));
        }
        self.refs
            .heads
            .insert(checkout.worktree.clone(), head.clone());
        self.changes.heads.push((checkout.clone(), head));
        match (&users.branch, &users.commit) {
            (None, Some(id)) => self.keep("earlier-head", id, "your detached HEAD"),
            _ => Ok(()),
        }
    }

    /// The job's files then stand on another commit than the one that they belong to.
    fn explain_staying_head(&mut self, worktree: &Path) {
        let commit = |refs: &Refs| refs.heads.get(worktree).map(|it| it.commit.clone());
        let (start, jobs) = (commit(&self.work.start), commit(&self.work.job));
        if start.is_some() && jobs != start && commit(&self.refs) != jobs {
            self.lines.push(
                "HEAD stays where you have it, so `git status` shows the job's commits as changes that are not staged".into(),
            );
        }
    }

    fn keep_the_rest(&mut self) -> Result<()> {
        for (_, id) in self.work.detached() {
            self.keep("detached", id, "the job's detached HEAD")?;
        }
        for stash in self.work.new_stashes() {
            if self.refs.stashes.iter().all(|it| it.id != stash.id) {
                self.lines
                    .push(format!("stash \"{}\" is new", stash.message));
                self.refs.stashes.push(stash.clone());
                self.changes.stashes.push(stash.clone());
            }
        }
        Ok(())
    }

    /// Gives `id` a branch, unless a ref or a head leads to it.
    fn keep(&mut self, short: &str, id: &Id, what: &str) -> Result<()> {
        if let Some(name) = Name::within(BRANCHES, short.as_bytes())
            && !self.work.clean.git.reaches(self.refs.tips(), id)?
        {
            let aside = self.set_aside(&name, id)?;
            self.lines
                .push(format!("{what} is kept as {}", aside.described()));
        }
        Ok(())
    }
}

/// Whether the user has started a merge or the like in `worktree` since the run started.
pub fn has_new_operation(work: &Work, users: &Users, worktree: &Path) -> bool {
    let now = users.state.operation(worktree);
    !now.is_empty() && now != work.repository.start.operation(worktree)
}

/// The short names of the user's refs, and `REMOTE/` for each remote.
fn taken_names(refs: &Refs) -> BTreeSet<&[u8]> {
    let mut taken = BTreeSet::new();
    for name in refs.named.keys() {
        let short = name.short();
        let remote = short.find_byte(b'/').filter(|_| name.is_in(REMOTES));
        taken.insert(remote.map_or(short, |end| &short[..=end]));
    }
    taken
}
