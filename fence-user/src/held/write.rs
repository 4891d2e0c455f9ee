//! Makes the planned changes in the user's tree. Each file is replaced by a rename, so nothing is
//! written through a symlink or a hard link, and a kill leaves no half of a file.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::path::Path;

use anyhow::{Context, Result};
use fence_core::printable::shown;
use rustix::fs::{self, AtFlags, Mode};
use rustix::io::Errno;

use super::base::Record;
use super::change::{Change, Version};
use super::conflicts::Step;
use super::selection::Split;
use super::sides::Sides;
use super::store::Held;
use super::transfer::{DRAFT, write_file};
use super::tree::Entry;

pub fn write(sides: &Sides, steps: &[Step]) -> Result<()> {
    let failed = |step: &Step| {
        let path = shown(&step.change.path);
        format!("cannot change {path}; when that is mended, the same command finishes the rest")
    };
    for step in steps.iter().rev().filter(|step| must_remove(step)) {
        remove(sides, step).with_context(|| failed(step))?;
    }
    for step in steps {
        make(sides, step).with_context(|| failed(step))?;
    }
    // Last, since a mode may forbid writing in the directory.
    for step in steps.iter().rev() {
        if let Version::Directory { mode } = step.change.after {
            set_directory_mode(sides, &step.change.path, mode).with_context(|| failed(step))?;
        }
    }
    Ok(())
}

/// Keeps the set-group-ID and sticky bits, which a copy does not have.
fn set_directory_mode(sides: &Sides, path: &Path, mode: u32) -> io::Result<()> {
    let kept = fs::fstat(sides.users.directory(path)?)?.st_mode & 0o7000;
    sides.users.set_mode(path, mode | kept)
}

/// A rename replaces a file or a symlink, but not with a directory or in place of one.
fn must_remove(Step { change, found }: &Step) -> bool {
    *found != Entry::Absent
        && (change.after == Version::Absent || found.is_directory() != change.after.is_directory())
}

fn remove(sides: &Sides, step: &Step) -> io::Result<()> {
    let path = &step.change.path;
    let (directory, name) = sides.users.around(path)?;
    if !step.found.is_directory() {
        ensure_unchanged(sides, step)?;
        return Ok(fs::unlinkat(directory, name, AtFlags::empty())?);
    }
    let _ = fs::unlinkat(sides.users.directory(path)?, DRAFT, AtFlags::empty());
    match fs::unlinkat(directory, name, AtFlags::REMOVEDIR) {
        // It still has files that are the user's, or that were not named.
        Err(Errno::NOTEMPTY | Errno::BUSY) if step.change.after == Version::Absent => Ok(()),
        removed => Ok(removed?),
    }
}

fn make(sides: &Sides, step: &Step) -> io::Result<()> {
    let Change { path, after, .. } = step.change;
    if *after == Version::Absent {
        return Ok(());
    }
    let parts = path.parent().zip(path.file_name());
    let (parent, name) = parts.ok_or(ErrorKind::InvalidInput)?;
    let directory = sides.users.make_directories(parent, 0o777)?;
    if !must_remove(step) {
        ensure_unchanged(sides, step)?;
    }
    match after {
        Version::Directory { .. } if !step.found.is_directory() => {
            fs::mkdirat(directory, name, Mode::RWXU)?;
        }
        Version::Symlink(target) => {
            let _ = fs::unlinkat(&directory, DRAFT, AtFlags::empty());
            fs::symlinkat(target, &directory, DRAFT)?;
            fs::renameat(&directory, DRAFT, &directory, name)?;
        }
        Version::File { mode, .. } => {
            let mode = match (&step.change.before, &step.found) {
                (Version::File { mode: had, .. }, Entry::File { mode: has, .. }) if had == mode => {
                    has
                }
                _ => mode,
            };
            write_file(&directory, name, sides.content(path, after)?, *mode)?;
        }
        Version::Directory { .. } | Version::Absent => {}
    }
    Ok(())
}

fn ensure_unchanged(sides: &Sides, step: &Step) -> io::Result<()> {
    let now = sides.users.entry(&step.change.path)?;
    let is_unchanged = match (&now, &step.found) {
        // Replacing another hard link of it has changed its ctime.
        (
            Entry::File { stamp, len, .. },
            Entry::File {
                stamp: was,
                len: had,
                ..
            },
        ) => stamp.inode == was.inode && stamp.modified == was.modified && len == had,
        (now, found) => now == found,
    };
    if !is_unchanged {
        return Err(io::Error::other("it was changed a moment ago"));
    }
    Ok(())
}

/// Records that the user has the changes that were taken, so that only the rest stays held.
pub fn record_applied(held: &Held, sides: &Sides, split: &Split) -> io::Result<()> {
    let ancestors = split.left.iter().flat_map(|it| it.path.ancestors().skip(1));
    let holding_left = BTreeSet::<&Path>::from_iter(ancestors);
    let mut recorder = held.recorder();
    for Change { path, after, .. } in split.taken.iter().copied() {
        match after {
            Version::Absent if holding_left.contains(path.as_path()) => {}
            Version::Absent => recorder.record(path, Record::Absent),
            Version::Directory { mode } => recorder.record(path, Record::Directory { mode: *mode }),
            Version::Symlink(target) => recorder.record(path, Record::Symlink(target.clone())),
            Version::File { mode, .. } => {
                recorder.record_content(path, sides.content(path, after)?, *mode)?;
            }
        }
    }
    recorder.finish()
}
