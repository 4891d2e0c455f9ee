//! Settles a copy: makes its plain files say all that the job did to shared directories.
//!
//! A review has no overlay. It takes a name that is missing below a stub's path for unchanged, a
//! whiteout for deleted, and the files anywhere else for all that is there. But an overlay notes a
//! renamed or replaced directory in attributes that only root can read. So settling compares the job's
//! view with the plain files. It copies in what was moved, and adds a whiteout for each name that went
//! with a replaced directory.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ffi::{OsStr, OsString};
use std::fs::{self, FileType};
use std::io::{self, ErrorKind};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use fence_core::warning::Warning;
use fence_sys::fd::proc_link;
use rustix::fs::{
    AtFlags, Mode, OFlags, Stat, Timespec, Timestamps, fstat, mknodat, statat, unlinkat, utimensat,
};
use rustix::io::Errno;

use super::notes::{Notes, StoredPath};
use super::survey::has_vanished;
use crate::held::{Entry, Held, Stamp, Tree};
use crate::sandbox::outside::Overlays;

/// What the keeper has of a copy while the job works in it.
pub struct CopyInUse {
    /// The project as the job sees it, if that is an overlay.
    pub view: Option<OwnedFd>,
}

impl CopyInUse {
    pub fn descriptor(&self) -> Option<RawFd> {
        self.view.as_ref().map(AsRawFd::as_raw_fd)
    }

    /// Call it when the jail is gone.
    pub fn finish(self, held: &Held) -> Option<Warning> {
        // First, since settling may need the room.
        held.remove_temporary();
        let error = settle(held, self.view?).err()?;
        Some(Warning::Problem(format!(
            "cannot finish the record of what the job did to ignored directories: {error}; `fence apply` tries again"
        )))
    }
}

/// Whether a review of the copy is exact. If not, its run is live or was killed.
pub fn is_settled(held: &Held) -> io::Result<bool> {
    let notes = Notes::read(held)?;
    Ok(notes.is_settled || !notes.has_touched_stub(held))
}

/// Settles the copy of a run that has ended.
pub fn settle_through(held: &Held, overlays: Overlays) -> Result<()> {
    let Some(view) = unsettle(held)?.share_again(held, overlays)? else {
        return Ok(());
    };
    settle(held, view).context("cannot read the copy")
}

/// Makes the copy fit for an overlay again, which would list a whiteout in a replaced directory as a file.
pub fn unsettle(held: &Held) -> io::Result<Notes> {
    let mut notes = Notes::read(held)?;
    if notes.is_settled {
        notes.is_settled = false;
        notes.save(held)?;
    }
    if !notes.whiteouts.is_empty() {
        for StoredPath(path) in notes.whiteouts.drain(..) {
            if held.files().entry(&path)? == Entry::Whiteout {
                let (directory, name) = held.files().around(&path)?;
                unlinkat(directory, name, AtFlags::empty())?;
            }
        }
        notes.save(held)?;
    }
    Ok(notes)
}

fn settle(held: &Held, view: OwnedFd) -> io::Result<()> {
    let mut notes = Notes::read(held)?;
    if !notes.has_touched_stub(held) {
        return Ok(());
    }
    let deleted = Comparison::new(held, &notes, &view)?.run()?;
    drop(view);
    // Noted first, so that `unsettle` finds them after a kill.
    notes.whiteouts = deleted.into_iter().map(StoredPath).collect();
    notes.save(held)?;
    for StoredPath(path) in &notes.whiteouts {
        let (directory, name) = held.files().around(path)?;
        let kind = rustix::fs::FileType::CharacterDevice;
        match mknodat(directory, name, kind, Mode::empty(), 0) {
            // The job has made the directory read-only. The user then keeps the file.
            Err(Errno::ACCESS) => {}
            made => made?,
        }
    }
    notes.is_settled = true;
    notes.save(held)
}

struct Comparison<'a> {
    held: &'a Held,
    stubs: HashSet<&'a Path>,
    /// Its top is the project.
    view: Tree,
    device: u64,
    users: Tree,
    ahead: Vec<PathBuf>,
    deleted: Vec<PathBuf>,
}

impl<'a> Comparison<'a> {
    fn new(held: &'a Held, notes: &'a Notes, view: &OwnedFd) -> io::Result<Self> {
        Ok(Self {
            held,
            stubs: notes.stubs().collect(),
            view: Tree::at(&proc_link(view.as_raw_fd()))?,
            device: fstat(view)?.st_dev,
            users: Tree::real()?,
            ahead: vec![held.about.project.clone()],
            deleted: Vec::new(),
        })
    }

    /// Copies in what was moved, and returns the paths that need a whiteout.
    fn run(mut self) -> io::Result<Vec<PathBuf>> {
        while let Some(directory) = self.ahead.pop() {
            match self.compare(&directory) {
                Err(error) if is_out_of_reach(&error) => {}
                compared => compared?,
            }
        }
        Ok(self.deleted)
    }

    fn compare(&mut self, path: &Path) -> io::Result<()> {
        let seen = self.view.open(self.in_view(path), OFlags::DIRECTORY)?;
        let stat = fstat(&seen)?;
        if stat.st_dev != self.device {
            return Ok(());
        }
        let mut own = entries(&self.held.files().open(path, OFlags::DIRECTORY)?)?;
        let is_below_stub = path.ancestors().any(|it| self.stubs.contains(it));
        // An overlay gives a directory with more than one layer a link count of one.
        if is_below_stub || stat.st_nlink == 1 {
            let mut from_below = entries(&seen)?;
            from_below.retain(|name, _| !own.contains_key(name));
            if !is_below_stub || !self.are_the_users(path, &from_below) {
                for name in from_below.keys() {
                    copy_up(&seen, name)?;
                }
                own.append(&mut from_below);
                if is_below_stub {
                    self.note_deleted(path, own.keys().collect());
                }
            }
        }
        let directories = own.into_iter().filter(|(_, kind)| kind.is_dir());
        self.ahead
            .extend(directories.map(|(name, _)| path.join(name)));
        Ok(())
    }

    /// Whether the `names` that the job saw in `directory` come from the user's directory of that path,
    /// and not from one that was moved there. One file tells, since all come from the same directory.
    fn are_the_users(&self, directory: &Path, names: &BTreeMap<OsString, FileType>) -> bool {
        let mut ahead = Vec::from_iter(names.keys().map(|name| directory.join(name)));
        let mut has_same_directory = false;
        let mut has_other_file = false;
        while let Some(path) = ahead.pop() {
            let seen = stat_in(&self.view, self.in_view(&path));
            let Some((seen, users)) = seen.zip(stat_in(&self.users, &path)) else {
                continue;
            };
            let is_same_age = Stamp::of(&seen).changed == Stamp::of(&users).changed;
            if rustix::fs::FileType::from_raw_mode(seen.st_mode).is_dir() {
                has_same_directory |= is_same_age;
                let inside = self.view.list(self.in_view(&path)).unwrap_or_default();
                ahead.extend(inside.iter().map(|name| path.join(name)));
            } else if is_same_age && seen.st_ino as u32 == users.st_ino as u32 {
                // The overlay puts the layer's number in the high bits.
                return true;
            } else {
                has_other_file = true;
            }
        }
        has_same_directory && !has_other_file
    }

    /// Notes the user's entries of `directory` that the job no longer has. One that the user has
    /// changed since the start is not the job's to delete.
    fn note_deleted(&mut self, directory: &Path, own: BTreeSet<&OsString>) {
        let started = self.held.about.started.as_nanosecond();
        for name in self.users.list(directory).unwrap_or_default() {
            let path = directory.join(&name);
            let is_old = |it: Stat| i128::from(Stamp::of(&it).changed) <= started;
            if !own.contains(&name) && stat_in(&self.users, &path).is_some_and(is_old) {
                self.deleted.push(path);
            }
        }
    }

    fn in_view<'p>(&self, path: &'p Path) -> &'p Path {
        path.strip_prefix(&self.held.about.project).unwrap_or(path)
    }
}

/// Setting a file's time, even to what it is, makes the overlay copy the file to its upper layer.
fn copy_up(directory: &OwnedFd, name: &OsStr) -> io::Result<()> {
    let touch = || {
        let stat = statat(directory, name, AtFlags::SYMLINK_NOFOLLOW)?;
        let modified = Timespec {
            tv_sec: stat.st_mtime,
            tv_nsec: stat.st_mtime_nsec as _,
        };
        let times = Timestamps {
            last_access: modified,
            last_modification: modified,
        };
        Ok(utimensat(
            directory,
            name,
            &times,
            AtFlags::SYMLINK_NOFOLLOW,
        )?)
    };
    match touch() {
        Err(error) if is_out_of_reach(&error) => Ok(()),
        touched => touched,
    }
}

/// Whether the file is gone, another user's, or closed to its owner.
fn is_out_of_reach(error: &io::Error) -> bool {
    has_vanished(error)
        || error.kind() == ErrorKind::PermissionDenied
        || error.raw_os_error() == Some(libc::EOVERFLOW)
}

fn entries(directory: &OwnedFd) -> io::Result<BTreeMap<OsString, FileType>> {
    let with_kind = |entry: io::Result<fs::DirEntry>| {
        let entry = entry?;
        Ok((entry.file_name(), entry.file_type()?))
    };
    let listing = fs::read_dir(proc_link(directory.as_raw_fd()))?;
    listing.map(with_kind).collect()
}

fn stat_in(tree: &Tree, path: &Path) -> Option<Stat> {
    let (directory, name) = tree.around(path).ok()?;
    statat(directory, name, AtFlags::SYMLINK_NOFOLLOW).ok()
}
