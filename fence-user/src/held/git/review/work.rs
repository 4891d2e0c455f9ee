//! What the job did in one repository, with its objects verified.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Result, anyhow, ensure};

use super::program::{Git, range};
use super::shadow::Shadow;
use crate::held::git::record::{self, Record};
use crate::held::git::refs::{BRANCHES, Id, Name, REMOTES, Refs, Stash};
use crate::held::git::repository::{Origin, Repository, make_readable};
use crate::held::git::state::{HEAD, State, paths_in};
use crate::held::store::Held;
use crate::held::tree::Tree;

/// Flaws that old histories have, and that git lives with.
const TOLERATED: [&str; 9] = [
    "badDate",
    "badEmail",
    "badName",
    "badTimezone",
    "missingEmail",
    "missingNameBeforeEmail",
    "missingSpaceBeforeDate",
    "missingSpaceBeforeEmail",
    "zeroPaddedFilemode",
];

/// Where a pack says how many objects it has.
const COUNT_IN_PACK: u64 = 8;

#[derive(Clone, Copy, PartialEq)]
enum Completeness {
    Whole,
    /// A partial clone, which gets what it lacks from its remote.
    Promised,
}

pub struct Work {
    pub repository: Rc<Repository>,
    pub state: State,
    pub start: Refs,
    /// A ref that could not be verified is as it was at the start.
    pub job: Refs,
    /// A line for each such ref.
    pub refused: Vec<String>,
    /// The job's objects as it left them.
    pub raw: Shadow,
    /// The user's objects, and those of the job's that are verified.
    pub clean: Shadow,
    /// The tips of `start` that exist.
    pub known: Vec<Id>,
    completeness: Completeness,
}

impl Work {
    pub fn open(held: &Held, repository: Rc<Repository>) -> Result<Self> {
        let record = &repository.record;
        let state = match &repository.job {
            // A job that deletes its git directory has changed no ref.
            Ok(state) if state.get(HEAD).is_none() => repository.start.clone(),
            Ok(state) => state.clone(),
            Err(error) => return Err(anyhow!("{error}")),
        };
        let objects = record.common.join("objects");
        let mut trusted = record::object_directories(&record.pinned(held));
        trusted.push(objects.clone());
        let mut borrowed = trusted.clone();
        let mut boundary = &repository.start;
        let mut is_promised = has_promise(&Tree::real()?, &objects);
        if repository.origin == Origin::Job {
            // It may be a moved or cloned copy of one of the user's.
            for other in Record::all(held)?
                .iter()
                .filter(|it| it.hash == record.hash)
            {
                borrowed.extend(record::object_directories(&other.pinned(held)));
            }
            if !record.common.join(HEAD).exists() {
                is_promised = has_promise(held.files(), &objects);
            }
            boundary = &state;
        }
        let raw = Shadow::new(held, record.hash, &borrowed, boundary)?;
        make_readable(held, &objects);
        raw.link_objects(held.files(), &objects)?;
        let clean = Shadow::new(held, record.hash, &trusted, boundary)?;
        let start = clean.refs_of(held, &repository.start)?;
        let mut work = Self {
            job: raw.refs_of(held, &state)?,
            known: clean.git.existing(start.tips())?,
            refused: Vec::new(),
            completeness: if is_promised {
                Completeness::Promised
            } else {
                Completeness::Whole
            },
            repository,
            state,
            start,
            raw,
            clean,
        };
        work.verify_refs()?;
        Ok(work)
    }

    pub fn record(&self) -> &Record {
        &self.repository.record
    }

    pub fn place(&self) -> &Path {
        self.repository.place()
    }

    /// The refs that the job made or moved. Its remote-tracking branches count only in a repository
    /// of its own, since the user's must say what the remote has.
    pub fn moved(&self) -> impl Iterator<Item = (&Name, &Id)> {
        let is_own = self.repository.origin == Origin::Job;
        self.job.named.iter().filter(move |(name, id)| {
            (name.is_work() || is_own && name.is_in(REMOTES))
                && self.start.named.get(name) != Some(id)
        })
    }

    pub fn new_stashes(&self) -> impl Iterator<Item = &Stash> {
        let is_new = |stash: &&Stash| self.start.stashes.iter().all(|it| it.id != stash.id);
        self.job.stashes.iter().filter(is_new)
    }

    /// The commits at which the job left a head detached, by worktree.
    pub fn detached(&self) -> impl Iterator<Item = (&PathBuf, &Id)> {
        self.job.heads.iter().filter_map(|(worktree, head)| {
            let is_new = head.branch.is_none() && self.start.heads.get(worktree) != Some(head);
            Some((worktree, head.commit.as_ref().filter(|_| is_new)?))
        })
    }

    /// Brings `ids`, and all that they reach, into `clean`. git works out each object's id from its
    /// content, and refuses a malformed one, such as a tree with a `.git` in it.
    pub fn verify(&self, ids: &[&Id]) -> Result<()> {
        if ids.is_empty() {
            return Ok(());
        }
        let wanted = range(ids.iter().copied(), &self.known);
        let pack = self.pack(&self.raw, &wanted)?;
        let check = match self.completeness {
            Completeness::Whole => format!("--strict={}=ignore", TOLERATED.join("=ignore,")),
            Completeness::Promised => "--fsck-objects".into(),
        };
        let git = &self.clean.git;
        git.call("index-pack --stdin")
            .arg(check)
            .reading(&pack)
            .run()?;
        let walk = format!("rev-list --objects --quiet --stdin {}", self.if_missing());
        git.call(&walk).input(&wanted).run()
    }

    /// Gives the user's repository, which has `known`, the verified objects that `ids` reach.
    pub fn send(&self, ids: &[&Id], users: &Git, known: &[Id]) -> Result<()> {
        let pack = self.pack(&self.clean, &range(ids.iter().copied(), known))?;
        let mut count = [0; 4];
        pack.read_exact_at(&mut count, COUNT_IN_PACK)?;
        if count == [0; 4] {
            return Ok(());
        }
        let call = match self.completeness {
            Completeness::Whole => users.call("index-pack --stdin"),
            Completeness::Promised => users.call("index-pack --stdin --promisor"),
        };
        call.reading(&pack).run()
    }

    fn pack(&self, from: &Shadow, wanted: &[u8]) -> Result<File> {
        let pack = self.clean.scratch_file()?;
        let words = "pack-objects --revs --stdout --quiet --window=0 --delta-base-offset";
        let call = from.git.call(words).arg(self.if_missing());
        call.input(wanted).writing(&pack).run()?;
        Ok(pack)
    }

    fn if_missing(&self) -> &'static str {
        match self.completeness {
            Completeness::Whole => "--missing=error",
            Completeness::Promised => "--missing=allow-any",
        }
    }

    fn verify_refs(&mut self) -> Result<()> {
        let branches = self.moved().filter(|(name, _)| name.is_in(BRANCHES));
        let mut commits = BTreeSet::from_iter(branches.map(|(_, id)| id));
        commits.extend(self.new_stashes().map(|stash| &stash.id));
        commits.extend(self.detached().map(|(_, id)| id));
        let mut all = commits.clone();
        all.extend(self.moved().map(|(_, id)| id));

        let mut bad = BTreeMap::new();
        self.sift(&Vec::from_iter(all), &mut bad);
        let commits = Vec::from_iter(commits);
        for (id, kind) in commits.iter().zip(self.clean.git.types_of(&commits)?) {
            if kind != "commit" && !bad.contains_key(*id) {
                bad.insert((*id).clone(), format!("it is a {kind}, not a commit"));
            }
        }
        self.refuse(&bad);
        Ok(())
    }

    /// Verifies as many of `ids` as it can, and notes why not for the others.
    fn sift(&self, ids: &[&Id], bad: &mut BTreeMap<Id, String>) {
        match (self.verify(ids), ids) {
            (Ok(()), _) => {}
            (Err(error), [id]) => drop(bad.insert((*id).clone(), format!("{error:#}"))),
            (Err(_), _) => {
                let (first, second) = ids.split_at(ids.len() / 2);
                self.sift(first, bad);
                self.sift(second, bad);
            }
        }
    }

    fn refuse(&mut self, bad: &BTreeMap<Id, String>) {
        let mut lines = Vec::new();
        let mut is_bad = |what: String, id: &Id| {
            let line =
                |why| format!("{what} is left out, since it is damaged or incomplete: {why}");
            lines.extend(bad.get(id).map(line));
            bad.contains_key(id)
        };
        let job = &mut self.job;
        for (name, id) in job.named.clone() {
            let old = self.start.named.get(&name);
            if old != Some(&id) && name.as_bytes() != b"refs/stash" && is_bad(name.described(), &id)
            {
                job.named.remove(&name);
                job.named.extend(old.map(|old| (name, old.clone())));
            }
        }
        job.stashes
            .retain(|stash| !is_bad(format!("stash {}", stash.id.short()), &stash.id));
        job.heads
            .retain(|_, head| match (&head.branch, &head.commit) {
                (None, Some(id)) => !is_bad("a detached HEAD".into(), id),
                (_, id) => id.as_ref().is_none_or(|id| !bad.contains_key(id)),
            });
        self.refused = lines;
    }

    /// Fails unless each of `ids` is a verified blob.
    pub fn verify_blobs(&self, ids: &[&Id]) -> Result<()> {
        self.verify(ids)?;
        let types = self.clean.git.types_of(ids)?;
        ensure!(
            types.iter().all(|it| it == "blob"),
            "one is not a file's content"
        );
        Ok(())
    }
}

/// Whether the directory `objects` is that of a partial clone.
fn has_promise(tree: &Tree, objects: &Path) -> bool {
    let packs = paths_in(tree, objects, "pack".as_ref()).unwrap_or_default();
    packs
        .iter()
        .any(|it| it.extension() == Some("promisor".as_ref()))
}
