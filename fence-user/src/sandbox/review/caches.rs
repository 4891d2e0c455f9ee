//! Bounds the size of the package caches that are kept between runs.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::Result;

use crate::os::directory::{Directory, unlock};
use crate::sandbox::agents::store::CACHES;
use crate::sandbox::search::walk::Walk;

/// The most that all projects' caches keep between runs.
const MAX_GIB: u64 = 10;
/// A set with more entries than this counts as too big.
const MAX_ENTRIES: usize = 5_000_000;
/// Holds a set's size in bytes, and was last written when the set was last used.
const SIZE_FILE: &str = "size";

/// One of a project's sets of caches, which this run has locked.
pub struct CacheSet {
    /// The directory of all projects.
    pub store: PathBuf,
    pub path: PathBuf,
    pub lock: Directory,
}

/// A set as its last run left it. Sorts from the least recently used.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct LastUse {
    time: SystemTime,
    size: u64,
    set: PathBuf,
}

impl CacheSet {
    /// Notes this set's size, and removes the sets that were used least recently until all fit.
    /// Returns a line for the user if that includes this one.
    pub(super) fn finish(self) -> Result<Option<String>> {
        let size = size_of(&self.path);
        self.lock.replace(SIZE_FILE, size.to_string().as_bytes())?;
        drop(self.lock);

        let sets = entries(&self.store).flat_map(|project| entries(&project.join(CACHES)));
        let mut uses = Vec::from_iter(sets.filter_map(last_use));
        uses.sort();
        let mut room = MAX_GIB << 30;
        for used in uses.iter().rev() {
            match room.checked_sub(used.size) {
                Some(left) => room = left,
                None => remove_unless_in_use(&used.set)?,
            }
        }
        if self.path.exists() {
            return Ok(None);
        }
        Ok(Some(format!(
            "this project's package caches were over {MAX_GIB} GiB, and have been emptied"
        )))
    }
}

fn size_of(set: &Path) -> u64 {
    let mut size = 0_u64;
    let mut walk = Walk::new(set, MAX_ENTRIES);
    walk.each(|directory, entry| {
        let path = directory.join(&entry.name);
        // A job could otherwise keep a directory out of the count by removing its permissions.
        if entry.kind.is_dir() && fs::read_dir(&path).is_err() {
            let _ = unlock(&path);
        }
        if let Ok(file) = path.symlink_metadata() {
            size = size.saturating_add(file.len().max(file.blocks() * 512));
        }
    });
    if walk.incomplete { u64::MAX } else { size }
}

fn entries(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries.map(|entry| entry.path())
}

fn last_use(set: PathBuf) -> Option<LastUse> {
    let file = File::open(set.join(SIZE_FILE)).ok()?;
    Some(LastUse {
        time: file.metadata().ok()?.modified().ok()?,
        size: std::io::read_to_string(file).ok()?.parse().ok()?,
        set,
    })
}

fn remove_unless_in_use(set: &Path) -> Result<()> {
    let (parent, name) = Directory::around(set)?;
    let lock = Directory::open(set)?;
    if lock.file().try_lock().is_ok() {
        parent.remove(name)?;
    }
    Ok(())
}
