//! Merges what the job staged into the user's index, path by path.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result};
use bstr::ByteSlice;
use fence_wire::RunId;

use super::program::raw_changes;
use super::shadow::Shadow;
use super::users::Users;
use super::work::Work;
use crate::held::git::lock::Lock;
use crate::held::git::record::{Checkout, Hash};
use crate::held::git::refs::{Id, Refs};
use crate::held::git::state::{INDEX, State};
use crate::held::tree::Tree;

pub const GITLINK: u32 = 0o160_000;
const RAW: &str = "--raw -z --no-abbrev --no-renames --ignore-submodules=none";

#[derive(Clone, Debug, PartialEq)]
pub struct Staged {
    pub mode: u32,
    /// `None` while it has a merge conflict.
    pub id: Option<Id>,
}

/// The content of an index or a commit, by path.
pub type Listing = BTreeMap<Vec<u8>, Staged>;
/// `None` removes a path.
pub type Edits = BTreeMap<Vec<u8>, Option<Staged>>;

/// What the job did to one index, with the objects verified.
pub struct IndexWork {
    checkout: Checkout,
    start: Listing,
    edits: Edits,
    /// Why it has only what the job committed.
    pub damage: Option<anyhow::Error>,
    /// What the job changed only in git, since its sparse checkout has no such file.
    pub without_file: Vec<Vec<u8>>,
}

impl IndexWork {
    /// A path that `is_left_out` of the apply, or has a conflict, gets only what the job committed.
    /// Otherwise the user's next commit would have a change that they did not take.
    pub fn of(
        work: &Work,
        checkout: &Checkout,
        is_left_out: &dyn Fn(&Path) -> bool,
    ) -> Result<Self> {
        let hash = work.record().hash;
        let worktree = &checkout.worktree;
        let start = of_index(&work.clean, hash, &work.repository.start, worktree)?;
        let skipped_by_user = skipped(&work.clean)?;
        let committed = |refs: &Refs| {
            let commit = refs.heads.get(worktree).and_then(|it| it.commit.as_ref());
            of_commit(&work.clean, hash, commit)
        };
        let old_head = committed(&work.start)?;
        let new_head = committed(&work.job)?;

        let edits_for = |jobs: &Listing| {
            let mut edits = Edits::new();
            for path in differing(&start, jobs) {
                let has_conflict = jobs.get(path).is_some_and(|it| it.id.is_none());
                if !has_conflict && !is_left_out(&checkout.tree.join(OsStr::from_bytes(path))) {
                    edits.insert(path.clone(), jobs.get(path).cloned());
                } else if old_head.get(path) != new_head.get(path) {
                    edits.insert(path.clone(), new_head.get(path).cloned());
                }
            }
            edits
        };
        let of_jobs_index = || -> Result<Edits> {
            let edits = edits_for(&of_index(&work.raw, hash, &work.state, worktree)?);
            let is_uncommitted =
                |(path, it): &(_, &Option<Staged>)| it.as_ref() != new_head.get::<Vec<u8>>(*path);
            let uncommitted = edits.iter().filter(is_uncommitted);
            work.verify_blobs(&blobs(uncommitted.filter_map(|(_, it)| it.as_ref())))?;
            Ok(edits)
        };
        let of_commits = || {
            let paths = differing(&old_head, &new_head).into_iter();
            Edits::from_iter(paths.map(|it| (it.clone(), new_head.get(it).cloned())))
        };
        let has_index = work.state.get(worktree.join(INDEX)).is_some();
        let (edits, damage) = match has_index.then(of_jobs_index) {
            Some(Ok(edits)) => (edits, None),
            Some(Err(error)) => (of_commits(), Some(error)),
            None => (of_commits(), None),
        };
        let mut without_file = Vec::new();
        if has_index && damage.is_none() {
            without_file.extend(&skipped(&work.raw)? - &skipped_by_user);
            without_file.retain(|path| edits.contains_key(path));
        }
        Ok(Self {
            without_file,
            checkout: checkout.clone(),
            start,
            edits,
            damage,
        })
    }

    /// Changes each path for which the user has staged nothing since the run started.
    ///
    /// git edits a copy of the index where it has no working tree, so it runs no filter that the job's
    /// attributes name.
    pub fn apply(&self, work: &Work, users: &Users, run: &RunId) -> Result<()> {
        let worktree = &self.checkout.worktree;
        let common = &work.record().common;
        let path = common.join(worktree).join(INDEX);
        let lock = Lock::take(&path, run)?;
        let state = State::read(&Tree::real()?, common)?;
        let now = of_index(&work.clean, work.record().hash, &state, worktree)?;
        let mut edits = self.edits.clone();
        edits.retain(|path, it| {
            now.get(path) == self.start.get(path) && now.get(path) != it.as_ref()
        });
        if edits.is_empty() {
            return Ok(());
        }
        let git = &work.clean.git;
        let present = git.existing(blobs(edits.values().flatten()).into_iter())?;
        let head = users
            .refs
            .heads
            .get(worktree)
            .and_then(|it| it.commit.as_ref());
        let committed = of_commit(&work.clean, work.record().hash, head)?;
        let committed = BTreeSet::from_iter(blobs(committed.values()));
        let new = present.iter().filter(|id| !committed.contains(id));
        work.send(&Vec::from_iter(new), &users.git, &[])?;

        let is_sparse = !skipped(&work.clean)?.is_empty();
        edit(&work.clean, &edits)?;
        if is_sparse && self.damage.is_none() {
            self.skip_as_the_job_did(work, &edits)?;
        }
        // git rereads each file that is as new as the index. A later time would hide an edit that was
        // made in the same second as the last `git add`.
        let written = path.metadata().and_then(|it| it.modified()).ok();
        let bytes = fs::read(work.clean.path().join(INDEX))?;
        lock.commit(&bytes, written)
            .context("cannot write the index")
    }

    /// A sparse checkout lacks some files on purpose.
    fn skip_as_the_job_did(&self, work: &Work, edits: &Edits) -> Result<()> {
        work.state
            .write_index(&self.checkout.worktree, work.raw.path())?;
        let mut paths = Vec::new();
        for path in skipped(&work.raw)? {
            let file = self.checkout.tree.join(OsStr::from_bytes(&path));
            if matches!(edits.get(&path), Some(Some(_))) && file.symlink_metadata().is_err() {
                paths.extend(path);
                paths.push(0);
            }
        }
        let call = work
            .clean
            .git
            .call("update-index --skip-worktree -z --stdin");
        call.input(&paths).run()
    }
}

/// Makes the index of `worktree` in `state` that of `shadow`, and lists it.
pub fn of_index(shadow: &Shadow, hash: Hash, state: &State, worktree: &Path) -> Result<Listing> {
    state.write_index(worktree, shadow.path())?;
    let words = format!("diff-index --cached --ita-invisible-in-index {RAW}");
    let call = shadow.git.call(&words).arg(empty_tree(hash));
    Ok(listing(&call.output()?))
}

pub fn of_commit(shadow: &Shadow, hash: Hash, commit: Option<&Id>) -> Result<Listing> {
    let Some(commit) = commit else {
        return Ok(Listing::new());
    };
    let call = shadow.git.call(&format!("diff-tree -r {RAW}"));
    Ok(listing(
        &call.arg(empty_tree(hash)).arg(commit.as_str()).output()?,
    ))
}

pub fn differing<'a>(old: &'a Listing, new: &'a Listing) -> BTreeSet<&'a Vec<u8>> {
    let paths = old.keys().chain(new.keys());
    paths.filter(|it| old.get(*it) != new.get(*it)).collect()
}

/// Changes the index of `shadow`. git passes over a path that could leave the tree or enter `.git`.
pub fn edit(shadow: &Shadow, edits: &Edits) -> Result<()> {
    let any_id = shadow.git.call("hash-object --stdin").id()?;
    let mut removals = Vec::new();
    let mut additions = Vec::new();
    for (path, staged) in edits {
        let (lines, start) = match staged {
            Some(Staged { mode, id: Some(id) }) => (&mut additions, format!("{mode:o} {id}\t")),
            _ => (&mut removals, format!("0 {any_id}\t")),
        };
        lines.extend([start.as_bytes(), path, b"\0"].concat());
    }
    let call = shadow
        .git
        .call("update-index --no-split-index -z --index-info");
    call.input(&[removals, additions].concat()).run()
}

/// The paths that the index of `shadow` marks as missing from the working tree.
pub fn skipped(shadow: &Shadow) -> Result<BTreeSet<Vec<u8>>> {
    let output = shadow.git.call("ls-files -t -z").output()?;
    let paths = output
        .split_str("\0")
        .filter_map(|it| it.strip_prefix(b"S "));
    Ok(paths.map(Vec::from).collect())
}

fn blobs<'a>(entries: impl Iterator<Item = &'a Staged>) -> Vec<&'a Id> {
    let files = entries.filter(|it| it.mode != GITLINK);
    files.filter_map(|it| it.id.as_ref()).collect()
}

fn listing(output: &[u8]) -> Listing {
    let changes = raw_changes(output).into_iter();
    let entries = changes.map(|it| {
        (
            it.path.into(),
            Staged {
                mode: it.mode,
                id: it.id,
            },
        )
    });
    entries.collect()
}

fn empty_tree(hash: Hash) -> String {
    gix_index::hash::ObjectId::empty_tree(hash.kind()).to_string()
}
