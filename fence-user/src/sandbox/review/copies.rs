//! The paths whose protection follows their names: keeps their copies up to date with the user's
//! files, and says what the warden must mount on each.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use fence_wire::warden::{Cover, Request, Watch};

use super::account::Account;
use super::journal::{Fact, FileId};
use crate::held::{Entry, Held, Record, Refreshed, Tree};
use crate::os::directory::MAX_FILE;
use crate::os::path_map::{self, moved};
use crate::sandbox::plan::followed::{Copy, Followed, Holdings, Protection};
use crate::sandbox::plan::holdings::{self};

pub struct Copies {
    pub followed: BTreeMap<PathBuf, Followed>,
    /// What no copy may have.
    pub left_out: BTreeSet<PathBuf>,
    /// Those that the user has changed since they were last read.
    pub stale: BTreeSet<PathBuf>,
    /// What the warden has yet to be told.
    pub request: Request,
    /// The user's saves that could not be passed on, since the job has changed those files too.
    pub saves: BTreeMap<PathBuf, Vec<u8>>,
}

impl Copies {
    pub fn new(holdings: Holdings) -> Self {
        let mut copies = Self {
            followed: BTreeMap::new(),
            left_out: holdings.left_out,
            stale: BTreeSet::new(),
            request: Request::default(),
            saves: BTreeMap::new(),
        };
        for (path, followed) in holdings.followed {
            copies.follow(path, followed);
        }
        copies
    }

    pub fn follow(&mut self, path: PathBuf, followed: Followed) {
        self.request.watches.push(Watch {
            path: path.clone().into(),
            cover: followed.cover.clone(),
        });
        self.followed.insert(path, followed);
    }

    /// The user has made, changed or removed `path`.
    pub fn note_change(&mut self, path: &Path) {
        let above = path
            .ancestors()
            .filter(|it| self.followed.contains_key(*it));
        self.stale.extend(above.map(PathBuf::from));
        let below = path_map::below(&self.followed, path);
        self.stale.extend(below.map(|(path, _)| path.clone()));
    }

    /// The warden could not mount the copy of `path`, and has made the path read-only instead.
    pub fn note_read_only(&mut self, path: &Path) {
        if let Some(followed) = self.followed.get_mut(path) {
            let cover = Some(Cover::ReadOnly);
            followed.cover = cover.clone();
            let path = path.into();
            self.request.watches.push(Watch { path, cover });
        }
    }

    /// The directory `from` has been renamed. The mounts in it have gone along, and the copies follow.
    pub fn note_move(&mut self, from: &Path, to: &Path, held: Option<&Held>) {
        path_map::copy_paths_below(&mut self.left_out, from, to);
        path_map::move_below(&mut self.saves, from, to);
        for (old, mut followed) in path_map::remove_below(&mut self.followed, from) {
            let new = moved(&old, from, to);
            match held.filter(|_| followed.copy != Copy::None) {
                Some(held) => {
                    // If that fails, the user's file is copied anew.
                    let _ = move_copy(held, &old, &new);
                    if followed.copy == Copy::Mounted {
                        followed.cover = Some(Cover::ReadOnly);
                    }
                    self.request.forget.push(old.into());
                    self.stale.insert(new.clone());
                    self.followed.insert(new.clone(), followed.clone());
                    if followed.copy != Copy::Mounted {
                        self.follow(new, followed);
                    }
                }
                // A rule goes on naming the old path too.
                None => {
                    self.followed.insert(old, followed.clone());
                    self.follow(new, followed);
                }
            }
        }
    }

    /// Passes on what the user has done to the stale paths.
    pub fn refresh(&mut self, account: &mut Account) {
        for path in std::mem::take(&mut self.stale) {
            let Some(mut followed) = self.followed.get(&path).cloned() else {
                continue;
            };
            if account.ledger.is_claimed_by_job(&path) {
                continue;
            }
            if let Some((protection, id)) = followed.protection.clone().zip(FileId::at(&path))
                && !(account.ledger.users.contains_key(&path) && account.ledger.files.contains(&id))
            {
                account.note(&path, Fact::Users(protection, Some(id)));
            }
            let Some(held) = account
                .held
                .as_ref()
                .filter(|_| followed.copy != Copy::None)
            else {
                continue;
            };
            let is_left_out = |inner: &Path| {
                holdings::is_left_out(&path, inner, &self.left_out)
                    || account.ledger.is_claimed_by_job(inner)
            };
            let refreshed = held.refresh(&path, &is_left_out);
            self.saves.remove(&path);
            if matches!(refreshed, Ok(Refreshed::Partly))
                && let Ok(bytes) = Tree::real().and_then(|it| it.content(&path)?.bytes(MAX_FILE))
            {
                self.saves.insert(path.clone(), bytes);
            }
            if followed.copy == Copy::Mounted {
                let cover = Some(cover_for(held, &path));
                if cover != followed.cover {
                    followed.cover = cover;
                    self.follow(path, followed);
                }
            }
        }
    }

    /// Starts to protect `path`, which the user has made during the run.
    pub fn adopt(&mut self, path: &Path, protection: Protection, may_copy: bool) {
        let copy = match protection {
            _ if !may_copy => Copy::None,
            Protection::Executed => Copy::Mounted,
            _ => Copy::Spare,
        };
        let followed = Followed {
            cover: protection.worktree().is_none().then_some(Cover::ReadOnly),
            protection: Some(protection),
            copy,
        };
        self.stale.insert(path.into());
        // Its refresh changes the cover, so the copy is mounted even over what is left of an earlier one.
        self.follow(path.into(), followed);
    }
}

/// The copy, if it can be mounted on what the user has.
fn cover_for(held: &Held, path: &Path) -> Cover {
    let users = Tree::real().and_then(|tree| tree.entry(path));
    match (users, held.files().entry(path)) {
        (Ok(Entry::File { .. } | Entry::Absent), Ok(Entry::File { .. }))
        | (Ok(Entry::Directory { .. } | Entry::Absent), Ok(Entry::Directory { .. })) => {
            holdings::bind(&held.path_of(path))
        }
        // Unlike a read-only cover, this replaces the mount of a copy that is gone.
        (Ok(Entry::Symlink { .. }), _) => Cover::Bind {
            source: path.into(),
            read_only: true,
        },
        _ => Cover::ReadOnly,
    }
}

/// A mount of the copy survives this.
fn move_copy(held: &Held, old: &Path, new: &Path) -> io::Result<()> {
    let base = held.base()?;
    let files = held.files();
    let mut recorder = held.recorder();
    recorder.record_tree(new, base.node(old));
    recorder.record(old, Record::Absent);
    files.remove(new)?;
    if files.entry(old)? != Entry::Absent {
        files.make_directories(new.parent().unwrap_or(new), 0o700)?;
        let (from, old_name) = files.around(old)?;
        let (to, new_name) = files.around(new)?;
        rustix::fs::renameat(from, old_name, to, new_name)?;
    }
    recorder.finish()
}
