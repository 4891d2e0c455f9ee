//! Bounds the size of the caches and state that are kept between runs.
//!
//! Measuring a large set takes longer than a short run. So after short runs that used little of the
//! disk, a set counts as having grown by all that the disk lost.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::os::directory::{Directory, unlock};
use crate::sandbox::agents::store::{self, CACHES};
use crate::sandbox::search::walk::Walk;

/// The most that all projects' caches keep between runs.
const MAX_GIB: u64 = 10;
/// A set with more entries than this counts as too big.
const MAX_ENTRIES: usize = 5_000_000;
/// Holds a set's size in bytes, and was last written when the set was last used.
const SIZE_FILE: &str = "size";
/// Holds an [`Estimate`]. It is missing during a run, and so after a kill.
const ESTIMATE_FILE: &str = "estimate";
/// A set with no more entries than this is measured after every run.
const FEW_ENTRIES: u32 = 1_000;
/// A larger one is measured once its runs have lasted this long for each entry.
const TIME_PER_ENTRY: Duration = Duration::from_micros(200);
/// Or once the disk has lost this many bytes during them.
const MAX_UNMEASURED: u64 = 1 << 30;

/// One of a project's sets of caches, which this run has locked.
pub struct CacheSet {
    /// The directory of all projects.
    store: PathBuf,
    pub path: PathBuf,
    pub lock: Directory,
    estimate: Option<Estimate>,
    taken: Instant,
    /// The free bytes on its filesystem when it was taken.
    free: u64,
}

/// A set as it was last measured, and what has happened since.
#[derive(Default, Serialize, Deserialize)]
struct Estimate {
    entries: u32,
    measured: u64,
    unmeasured: u64,
    run_time: Duration,
}

/// A set as its last run left it. Sorts from the least recently used.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct LastUse {
    time: SystemTime,
    size: u64,
    set: PathBuf,
}

impl CacheSet {
    pub fn begin(store: PathBuf, path: PathBuf, lock: Directory) -> Self {
        let text = lock.read(ESTIMATE_FILE).ok();
        let text = text.filter(|_| fs::remove_file(lock.join(ESTIMATE_FILE)).is_ok());
        Self {
            store,
            path,
            estimate: text.and_then(|text| serde_json::from_slice(&text).ok()),
            taken: Instant::now(),
            free: free_bytes(&lock),
            lock,
        }
    }

    /// The directory that holds the job's version of the user's directory `real`.
    pub fn place_of(&self, real: &Path) -> PathBuf {
        self.path.join(store::name_for(real))
    }

    /// Notes this set's size, and removes the sets that were used least recently until all fit.
    /// Returns a line for the user if that includes this one.
    pub(super) fn finish(mut self) -> Result<Option<String>> {
        let lost = self.free.saturating_sub(free_bytes(&self.lock));
        let estimate = self.estimate.take();
        let estimate = estimate.and_then(|it| it.after(self.taken.elapsed(), lost));
        let estimate = estimate.unwrap_or_else(|| measure(&self.path));
        let size = estimate.size().to_string();
        self.lock.replace(SIZE_FILE, size.as_bytes())?;
        if estimate.entries > FEW_ENTRIES {
            let text = serde_json::to_vec(&estimate)?;
            self.lock.replace(ESTIMATE_FILE, &text)?;
        }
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

impl Estimate {
    /// `None` if the set must be measured, after a run in which the disk lost `lost` bytes.
    fn after(mut self, run_time: Duration, lost: u64) -> Option<Self> {
        self.run_time = self.run_time.saturating_add(run_time);
        self.unmeasured = self.unmeasured.saturating_add(lost);
        let is_good = self.run_time < TIME_PER_ENTRY * self.entries
            && self.unmeasured <= MAX_UNMEASURED
            && self.size() <= MAX_GIB << 30;
        is_good.then_some(self)
    }

    fn size(&self) -> u64 {
        self.measured.saturating_add(self.unmeasured)
    }
}

fn free_bytes(directory: &Directory) -> u64 {
    let disk = rustix::fs::fstatvfs(directory.file());
    disk.map_or(0, |disk| disk.f_bfree.saturating_mul(disk.f_frsize))
}

fn measure(set: &Path) -> Estimate {
    let mut size = 0_u64;
    let mut entries = 0;
    let mut walk = Walk::new(set, MAX_ENTRIES);
    walk.each(|directory, entry| {
        entries += 1;
        let path = directory.join(&entry.name);
        // A job could otherwise keep a directory out of the count by removing its permissions.
        if entry.kind.is_dir() && fs::read_dir(&path).is_err() {
            let _ = unlock(&path);
        }
        if let Ok(file) = path.symlink_metadata() {
            size = size.saturating_add(file.len().max(file.blocks() * 512));
        }
    });
    Estimate {
        entries,
        measured: if walk.incomplete { u64::MAX } else { size },
        ..Estimate::default()
    }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_set_is_measured_again_after_long_runs_much_writing_or_near_the_bound() {
        let set = |gib: u64| Estimate {
            entries: 100_000,
            measured: gib << 30,
            ..Estimate::default()
        };
        let short = Duration::from_secs(12);
        let once = set(1).after(short, 5).unwrap();
        assert_eq!(once.size(), (1 << 30) + 5);
        assert!(once.after(short, 0).is_none());
        assert!(set(1).after(short, 2 << 30).is_none());
        assert!(set(MAX_GIB).after(short, 1).is_none());
    }
}
