//! Marks files in the index, so that git takes those that fence has hidden or moved as unchanged.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use bstr::ByteSlice;
use fence_core::printable::printable;
use gix_index::entry::Flags;
use gix_index::hash::Kind;

use super::lock::Lock;
use crate::os::directory::Directory;

const INDEX: &str = "index";
/// In a sparse checkout git clears skip-worktree for a file that is present, and the other remains.
const MARKS: Flags = Flags::SKIP_WORKTREE.union(Flags::ASSUME_VALID);

/// Paths as the index has them.
pub type Paths = BTreeSet<Vec<u8>>;

/// Marks the entries that are hidden and have no mark yet. `note` gets their paths before the index
/// changes.
pub fn mark(
    git_dir: &Directory,
    is_hidden: impl Fn(&[u8]) -> bool,
    note: impl FnOnce(Paths) -> Result<()>,
) -> Result<()> {
    let is_wanted = |flags: Flags, path: &[u8]| !flags.intersects(MARKS) && is_hidden(path);
    let has_any = |index: &gix_index::File| {
        index
            .entries()
            .iter()
            .any(|entry| is_wanted(entry.flags, entry.path(index)))
    };
    // Most hidden files are not tracked, and then the index need not be locked.
    if !git_dir.join(INDEX).exists() || !has_any(&read(git_dir)?) {
        return Ok(());
    }
    edit(git_dir, |index| {
        let mut marked = Paths::new();
        for (entry, path) in index.entries_mut_with_paths() {
            if is_wanted(entry.flags, path) {
                ensure!(
                    entry.stage_raw() == 0,
                    "{} has a merge conflict; resolve it first, or do not hide it",
                    printable(&path.to_str_lossy())
                );
                entry.flags |= MARKS | Flags::EXTENDED;
                marked.insert(path.to_vec());
            }
        }
        note(marked)
    })
}

/// Marks the entries at or below `removed` as left out, as a sparse checkout does, so that git does not
/// take them as deleted. Returns whether there were any.
pub fn mark_absent(git_dir: &Path, removed: &Path) -> Result<bool> {
    let git_dir = Directory::open(git_dir)?;
    let is_removed = |path: &[u8]| Path::new(OsStr::from_bytes(path)).starts_with(removed);
    let index = read(&git_dir)?;
    if !index
        .entries()
        .iter()
        .any(|entry| is_removed(entry.path(&index)))
    {
        return Ok(false);
    }
    edit(&git_dir, |index| {
        for (entry, path) in index.entries_mut_with_paths() {
            if entry.stage_raw() == 0 && is_removed(path) {
                entry.flags |= Flags::SKIP_WORKTREE | Flags::EXTENDED;
            }
        }
        Ok(())
    })?;
    Ok(true)
}

pub fn unmark(git_dir: &Directory, paths: &Paths) -> Result<()> {
    edit(git_dir, |index| {
        for (entry, path) in index.entries_mut_with_paths() {
            if paths.contains(path.as_bytes()) {
                entry.flags.remove(MARKS);
                let is_extended = entry.flags.contains(Flags::INTENT_TO_ADD);
                entry.flags.set(Flags::EXTENDED, is_extended);
            }
        }
        Ok(())
    })
}

fn edit(
    git_dir: &Directory,
    change: impl FnOnce(&mut gix_index::File) -> Result<()>,
) -> Result<()> {
    let lock = Lock::take(git_dir, INDEX)?;
    let written = git_dir.join(INDEX).metadata()?.modified()?;
    let mut index = read(git_dir)?;
    change(&mut index)?;
    let mut bytes = Vec::new();
    index
        .write_to(&mut bytes, Default::default())
        .map_err(|error| anyhow!("{error}"))?;
    lock.commit(&bytes)?;
    // git rereads each file that is as new as the index. A later time would hide an edit that was
    // made in the same second as the last `git add`.
    Ok(std::fs::File::open(git_dir.join(INDEX))?.set_modified(written)?)
}

fn read(git_dir: &Directory) -> Result<gix_index::File> {
    let path = git_dir.join(INDEX);
    ensure!(
        path.symlink_metadata()?.is_file(),
        "the index is not a regular file"
    );
    // The index does not name its hash, but its checksum holds for only one.
    let read = |hash| gix_index::File::at(&path, hash, false, Default::default());
    read(Kind::Sha1)
        .or_else(|_| read(Kind::Sha256))
        .map_err(|error| anyhow!("cannot read the index: {error}"))
}
