//! The user's repository as it is now, and the changes that fence makes to its refs.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use fence_core::printable::shown;

use super::program::{Git, Owner};
use super::shadow::ask_for_refs;
use crate::held::git::lock::{in_the_way, is_released_in_time, lock_of};
use crate::held::git::record::{Checkout, Record};
use crate::held::git::refs::{Head, Id, Name, Refs, STASH, Stash};
use crate::held::git::repository::{config_in, has_head};
use crate::held::git::state::{HEAD, State, TABLES};
use crate::held::store::Held;
use crate::held::tree::Tree;

pub struct Users {
    pub git: Git,
    pub state: State,
    pub refs: Refs,
    /// Whether its main HEAD has no working tree.
    pub is_bare: bool,
    /// Exists while git changes refs for fence.
    marker: PathBuf,
    /// For the reflogs.
    reason: String,
}

#[derive(Default)]
pub struct RefChanges {
    pub updates: BTreeMap<Name, Update>,
    /// Oldest first.
    pub stashes: Vec<Stash>,
    pub heads: Vec<(Checkout, Head)>,
}

pub struct Update {
    pub old: Option<Id>,
    pub new: Id,
}

impl Users {
    pub fn read(held: &Held, record: &Record) -> Result<Self> {
        let real = Tree::real()?;
        let common = &record.common;
        ensure!(
            has_head(&real, common),
            "{} is no longer a git directory",
            shown(common)
        );
        let git = Git {
            git_dir: common.clone(),
            tree: common.clone(),
            owner: Owner::User,
        };
        let state = State::read(&real, common)?;
        let refs = Refs::parse(&state).map_or_else(|| ask_for_refs(&git, &state), Ok)?;
        let bare = config_in(&real, common).values("core", "bare");
        Ok(Self {
            git,
            state,
            refs,
            is_bare: bare.last().is_some_and(|it| it == "true"),
            marker: record.file(held, "applying"),
            reason: format!("fence apply {}", held.id),
        })
    }

    pub fn git_in(&self, checkout: &Checkout) -> Git {
        Git {
            tree: checkout.tree.clone(),
            ..self.git.in_worktree(&checkout.worktree)
        }
    }

    /// Whether `name` is symbolic or broken, and so not among [`Self::refs`].
    pub fn has_odd_ref(&self, name: &Name) -> bool {
        let file = self.state.get(OsStr::from_bytes(name.as_bytes()));
        file.is_some() && !self.refs.named.contains_key(name)
    }

    /// Waits for the locks that `changes` need. git holds such a lock for a moment only, so one that
    /// stays and is newer than the marker is from an apply that was killed together with its git.
    pub fn clear_locks(&self, changes: &RefChanges) -> Result<()> {
        let names = changes.updates.keys().map(Name::as_bytes);
        let mut paths = Vec::from_iter(names.map(|it| PathBuf::from(OsStr::from_bytes(it))));
        paths.extend(changes.stashes.first().map(|_| STASH.into()));
        let worktrees = changes.heads.iter().map(|(it, _)| it.worktree.as_path());
        let main = (!paths.is_empty()).then_some(Path::new(""));
        paths.extend(
            worktrees
                .chain(main)
                .flat_map(|it| [it.join(HEAD), it.join(TABLES)]),
        );

        let modified = |path: &Path| path.symlink_metadata().and_then(|it| it.modified()).ok();
        let marked = modified(&self.marker);
        let mut has_waited = false;
        for lock in paths.iter().map(|it| lock_of(&self.git.git_dir.join(it))) {
            let is_ours = marked.is_some() && modified(&lock) >= marked;
            if is_ours && has_waited || !is_released_in_time(&lock) {
                if !is_ours {
                    bail!(in_the_way(&lock));
                }
                let _ = fs::remove_file(&lock);
                has_waited = true;
            }
        }
        Ok(())
    }

    /// The refs change together, and only if each is still as it was read.
    pub fn change(&self, changes: &RefChanges) -> Result<()> {
        self.clear_locks(changes)?;
        File::create(&self.marker)?;
        let changed = self.run(changes);
        fs::remove_file(&self.marker)?;
        changed
    }

    fn run(&self, changes: &RefChanges) -> Result<()> {
        let mut input = Vec::new();
        for (name, Update { old, new }) in &changes.updates {
            let (verb, values) = match old {
                Some(old) => ("update ", format!("\0{new}\0{old}\0")),
                None => ("create ", format!("\0{new}\0")),
            };
            input.extend([verb.as_bytes(), name.as_bytes(), values.as_bytes()].concat());
        }
        if !input.is_empty() {
            let call = self.git.call("update-ref --stdin -z -m").arg(&self.reason);
            call.input(&input).run()?;
        }
        for Stash { id, message } in &changes.stashes {
            let message = if message.is_empty() {
                &self.reason
            } else {
                message
            };
            let call = self.git.call("update-ref --create-reflog -m").arg(message);
            call.arg(STASH).arg(id.as_str()).run()?;
        }
        for (checkout, head) in &changes.heads {
            let git = self.git.in_worktree(&checkout.worktree);
            let (words, target) = match (&head.branch, &head.commit) {
                (Some(branch), _) => ("symbolic-ref -m", branch.as_bytes()),
                (None, Some(id)) => ("update-ref --no-deref -m", id.as_str().as_bytes()),
                (None, None) => continue,
            };
            let call = git.call(words).arg(&self.reason).arg(HEAD);
            call.arg(OsStr::from_bytes(target)).run()?;
        }
        Ok(())
    }
}

impl RefChanges {
    /// What the user's repository must have first.
    pub fn tips(&self) -> Vec<&Id> {
        let updates = self.updates.values().map(|it| &it.new);
        let heads = self.heads.iter().filter_map(|(_, it)| it.commit.as_ref());
        let stashes = self.stashes.iter().map(|it| &it.id);
        updates.chain(heads).chain(stashes).collect()
    }
}
