//! Lists the job's commits by branch, and names those that change a protected path.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::Result;
use bstr::ByteSlice;
use fence_core::printable::shown;

use super::program::{range, raw_changes};
use super::work::Work;
use crate::held::git::refs::{BRANCHES, Id, Name, REMOTES};
use crate::held::git::repository::Origin;
use crate::held::git::text::{Kind, Line};

/// How many of a commit's protected paths are named.
const MAX_NAMED: usize = 10;
const LOG: &str = "log --stdin --no-walk=unsorted --format=medium --encoding=none --first-parent -m \
                   --no-ext-diff --no-textconv --no-color";

#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    Stat,
    /// With the patch of each commit that the job's files do not show.
    Patch,
}

/// The commits of one branch, one stash, or the like.
pub struct Group {
    /// As in "branch main".
    name: String,
    /// What the job did to it.
    change: String,
    /// Newest first.
    commits: Vec<Commit>,
}

struct Commit {
    id: Id,
    /// Those that it is compared with.
    parents: Vec<Id>,
}

pub fn groups(work: &Work) -> Result<Vec<Group>> {
    let mut known = work.known.clone();
    if work.repository.origin == Origin::Job {
        let cloned = work.moved().filter(|(name, _)| name.is_in(REMOTES));
        known.extend(cloned.map(|(_, id)| id.clone()));
    }
    let mut groups = Vec::new();
    let is_branch = |(name, _): &(&Name, &Id)| name.is_in(BRANCHES);
    let (branches, mut others): (Vec<_>, Vec<_>) = work.moved().partition(is_branch);
    for (name, id) in &branches {
        groups.push(of_branch(work, name, id, &known)?);
    }
    known.extend(branches.into_iter().map(|(_, id)| id.clone()));
    for (_, id) in work.detached() {
        let commits = commits_in(work, &range([id], &known))?;
        let change = format!("at {}, {}", id.short(), counted(&commits));
        groups.push(Group::new("detached HEAD", &change, commits));
        known.push(id.clone());
    }

    // A fetch can bring thousands of tags, and few have a commit that no branch has.
    others.retain(|(name, _)| name.is_work());
    let unlisted = commits_in(work, &range(others.iter().map(|(_, id)| *id), &known))?;
    for (name, id) in others {
        let mut commits = Vec::new();
        if !unlisted.is_empty() {
            commits = commits_in(work, &range([id], &known))?;
            known.push(id.clone());
        }
        let change = match work.start.named.get(name) {
            Some(_) => "moved",
            None => "new",
        };
        groups.push(Group::new(&name.described(), change, commits));
    }

    for stash in work.new_stashes() {
        let mut commits = commits_in(work, &range([&stash.id], &known))?;
        for commit in commits.iter_mut().filter(|it| it.id == stash.id) {
            commit.parents.truncate(1);
        }
        groups.push(Group::new(
            &format!("stash \"{}\"", stash.message),
            "new",
            commits,
        ));
    }
    let kept = "deleted by the job; yours is kept";
    let is_gone = |(name, _): &(&Name, &Id)| !work.job.named.contains_key(name);
    for (name, _) in work.start.work().filter(is_gone) {
        groups.push(Group::new(&name.described(), kept, Vec::new()));
    }
    for stash in &work.start.stashes {
        if work.job.stashes.iter().all(|it| it.id != stash.id) {
            groups.push(Group::new(
                &format!("stash \"{}\"", stash.message),
                kept,
                Vec::new(),
            ));
        }
    }
    Ok(groups)
}

/// Each group's heading, and each commit under the first heading that has it.
pub fn lines(work: &Work, groups: &[Group], prefix: &str, detail: Detail) -> Result<Vec<Line>> {
    let checkouts = work.record().checkouts.iter();
    let heads = Vec::from_iter(checkouts.filter_map(|it| work.job.heads.get(&it.worktree)));
    let mut lines = Vec::new();
    let mut listed = BTreeSet::new();
    for group in groups {
        let heading = format!("{prefix}{}: {}", group.name, group.change);
        lines.push(Line::new(Kind::Heading, heading));
        let ids = group.commits.iter().map(|commit| &commit.id);
        let ids = Vec::from_iter(ids.filter(|id| listed.insert(*id)));
        let Some(newest) = ids.first() else {
            continue;
        };
        let checked_out = heads.iter().filter_map(|head| head.commit.as_ref());
        let has_patch = detail == Detail::Patch && !work.clean.git.reaches(checked_out, newest)?;
        let patch = if has_patch { "--patch" } else { "" };
        let input = range(ids, []);
        let log = |words: &str| {
            work.clean
                .git
                .call(&format!("{LOG} {words}"))
                .input(&input)
                .output()
        };
        // A partial clone lacks the content of some files.
        let text = log(&format!("--stat=100 --find-renames {patch}"));
        lines.extend(of_log(
            &text.or_else(|_| log("--name-status --no-renames"))?,
        ));
        lines.push(Line::new(Kind::Plain, ""));
    }
    for checkout in &work.record().checkouts {
        let old = work.start.heads.get(&checkout.worktree);
        let new = work.job.heads.get(&checkout.worktree);
        if let Some(branch) = new.and_then(|head| head.branch.as_ref())
            && old.is_some_and(|old| old.branch.as_ref() != Some(branch))
        {
            let heading = format!("{prefix}HEAD: now on {}", branch.described());
            lines.push(Line::new(Kind::Heading, heading));
        }
    }
    Ok(lines)
}

/// A line for each commit that changes a path which `is_protected`, and each group that has it.
pub fn protected(
    work: &Work,
    groups: &[Group],
    tree: &Path,
    is_protected: &dyn Fn(&Path) -> bool,
) -> Result<Vec<String>> {
    let mut pairs = BTreeSet::new();
    for Commit { id, parents } in groups.iter().flat_map(|group| &group.commits) {
        pairs.extend(parents.iter().map(|parent| format!("{id} {parent}\n")));
        if parents.is_empty() {
            pairs.insert(format!("{id}\n"));
        }
    }
    if pairs.is_empty() {
        return Ok(Vec::new());
    }
    let mut found = BTreeMap::<Id, BTreeSet<String>>::new();
    let words = "diff-tree --stdin -r --root --raw -z --no-renames --ignore-submodules=none";
    let input = String::from_iter(pairs);
    let output = work
        .clean
        .git
        .call(words)
        .input(input.as_bytes())
        .output()?;
    for change in raw_changes(&output) {
        let path = Path::new(OsStr::from_bytes(change.path));
        if let Some(commit) = change.commit
            && is_protected(&tree.join(path))
        {
            found.entry(commit).or_default().insert(shown(path));
        }
    }
    let mut lines = Vec::new();
    for group in groups {
        for commit in &group.commits {
            if let Some(paths) = found.get(&commit.id) {
                let mut named = Vec::from_iter(paths.iter().take(MAX_NAMED).cloned()).join(", ");
                if paths.len() > MAX_NAMED {
                    named += &format!(" and {} more", paths.len() - MAX_NAMED);
                }
                let id = commit.id.short();
                lines.push(format!(
                    "commit {id} on {} changes a protected path: {named}; checking the commit out would write that",
                    group.name
                ));
            }
        }
    }
    Ok(lines)
}

impl Group {
    fn new(name: &str, change: &str, commits: Vec<Commit>) -> Self {
        Self {
            name: name.into(),
            change: change.into(),
            commits,
        }
    }
}

fn of_branch(work: &Work, name: &Name, id: &Id, known: &[Id]) -> Result<Group> {
    let old = work.start.named.get(name).filter(|it| known.contains(it));
    let Some(old) = old else {
        let commits = commits_in(work, &range([id], known))?;
        let change = format!("new, {}", counted(&commits));
        return Ok(Group::new(&name.described(), &change, commits));
    };
    let commits = commits_in(work, &range([id], [old]))?;
    let change = if commits.is_empty() {
        "moved back by the job; yours is kept".into()
    } else if work.clean.git.reaches([id], old)? {
        format!("advanced by {}", counted(&commits))
    } else {
        format!("rewritten, {}; yours is kept", counted(&commits))
    };
    Ok(Group::new(&name.described(), &change, commits))
}

fn commits_in(work: &Work, range: &[u8]) -> Result<Vec<Commit>> {
    if range.is_empty() || range.starts_with(b"^") {
        return Ok(Vec::new());
    }
    let call = work
        .clean
        .git
        .call("rev-list --stdin --topo-order --parents");
    let commit = |line: &[u8]| {
        let mut ids = line.split_str(" ").filter_map(Id::parse);
        Some(Commit {
            id: ids.next()?,
            parents: ids.collect(),
        })
    };
    Ok(call
        .input(range)
        .output()?
        .lines()
        .filter_map(commit)
        .collect())
}

fn counted(commits: &[Commit]) -> String {
    match commits.len() {
        0 => "no new commit".into(),
        1 => "1 commit".into(),
        count => format!("{count} commits"),
    }
}

fn of_log(log: &[u8]) -> Vec<Line> {
    let mut lines = Vec::new();
    let mut is_in_patch = false;
    for line in log.strip_suffix(b"\n").unwrap_or(log).split_str("\n") {
        let starts_commit = line.starts_with(b"commit ");
        is_in_patch = !starts_commit && (is_in_patch || line.starts_with(b"diff "));
        let kind = match line.first() {
            _ if starts_commit => Kind::Commit,
            Some(b'+') if is_in_patch => Kind::Added,
            Some(b'-') if is_in_patch => Kind::Removed,
            _ => Kind::Plain,
        };
        lines.push(Line::new(kind, line));
    }
    lines
}
