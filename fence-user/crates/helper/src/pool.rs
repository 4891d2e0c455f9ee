//! Keeps a job's programs and maps for the same user's next job, which then need not wait for the verifier.
//!
//! Each set is a directory in the BPF filesystem, locked by the helper that uses it. A set is used again
//! only if nothing of its last run can reach it:
//!
//! - No process may have kept a map. The helper checks that at the end of the run, and only then puts the
//!   file `witness` in the directory. The next helper removes that file before it changes anything. So a
//!   set without one is discarded, at whichever step its helper was killed.
//! - No socket of the last job may be left, since the programs go on judging those. `witness` is a link to
//!   that job's cgroup, which the kernel cuts when the last has gone. Until then the maps stay as they are.

use std::fs::{self, DirBuilder, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::ErrorKind;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::{env, io};

use anyhow::{Context, Result, ensure};
use fence_sys::bpf;
use fence_wire::helper::{KEPT_DIRECTORY, MAX_KEPT_SETS, MAX_KEPT_SETS_PER_USER};
use rustix::process::Uid;
use rustix::rand::{GetRandomFlags, getrandom};

use crate::ebpf::{Objects, Variant, is_cut};
use crate::registry;

const WITNESS: &str = "witness";
/// A symbolic link to the binary that loaded the set.
const BINARY: &str = "binary";

/// The sets that one job may use.
pub struct Pool {
    wanted: Label,
    /// The set that [`Self::take`] has given out.
    taken: Option<LockedSet>,
}

/// Who may use a set. It is the start of the name of its directory.
#[derive(Clone, Copy, PartialEq)]
struct Label {
    user: u32,
    /// See [`stamp`].
    binary: u64,
    variant: u64,
}

struct Set {
    label: Label,
    path: PathBuf,
}

struct LockedSet {
    set: Set,
    _lock: File,
}

impl Pool {
    /// Fails if nothing can be kept on this host.
    pub fn open(user: Uid, variant: &Variant) -> Result<Self> {
        registry::prepare_bpf_fs()?;
        match DirBuilder::new().mode(0o700).create(KEPT_DIRECTORY) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            made => made.with_context(|| format!("cannot make {KEPT_DIRECTORY}"))?,
        }
        // A BPF filesystem is writable by all, unless it was mounted with a mode.
        let found = fs::symlink_metadata(KEPT_DIRECTORY)?;
        ensure!(
            found.is_dir() && found.uid() == 0 && found.mode() & 0o077 == 0,
            "{KEPT_DIRECTORY} is not root's alone: remove it"
        );
        Ok(Self {
            wanted: Label {
                user: user.as_raw(),
                binary: stamp(Path::new("/proc/self/exe"))?,
                variant: variant.fingerprint(),
            },
            taken: None,
        })
    }

    /// How many sets the user has, in use or not.
    pub fn count(&self) -> usize {
        sets()
            .filter(|set| set.label.user == self.wanted.user)
            .count()
    }

    /// A set with empty maps, if one is free.
    pub fn take(&mut self) -> Option<Objects> {
        let fitting = sets().filter(|set| set.label == self.wanted);
        for set in fitting.filter_map(Set::lock) {
            match set.claim() {
                Ok(Some(objects)) => {
                    self.taken = Some(set);
                    return Some(objects);
                }
                Ok(None) => {}
                Err(_) => set.discard(),
            }
        }
        None
    }

    /// Keeps `objects` for a later job. `witness` is their link to the cgroup of the one that has ended.
    pub fn keep(mut self, objects: &Objects, witness: &OwnedFd) -> Result<()> {
        // With this lock, helpers that end together cannot pass the limits, or discard each other's
        // half-made sets.
        let pool = File::open(KEPT_DIRECTORY)?;
        pool.lock()?;
        discard_useless_sets();
        let set = match &self.taken {
            Some(set) => set,
            None => self.taken.insert(add_set(self.wanted)?),
        };
        drop(pool);
        ensure!(!set.set.has_lost_its_binary(), "the binary has changed");
        objects.persist(&set.set.path)?;
        bpf::persist(witness.as_fd(), &set.set.path.join(WITNESS))?;
        self.taken = None;
        Ok(())
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        if let Some(set) = self.taken.take() {
            set.discard();
        }
    }
}

fn discard_useless_sets() {
    // A good set is not locked even for a moment, since a job that starts then would pass it by.
    for locked in sets().filter(Set::is_useless).filter_map(Set::lock) {
        // Its helper may have handed it back in between.
        if locked.set.is_useless() {
            locked.discard();
        }
    }
}

/// Makes the directory of a new set, and room for it.
fn add_set(label: Label) -> Result<LockedSet> {
    make_room(MAX_KEPT_SETS_PER_USER, |set| set.label.user == label.user)?;
    make_room(MAX_KEPT_SETS, |_| true)?;

    let mut random = [0; 8];
    getrandom(&mut random, GetRandomFlags::INSECURE)?;
    let name = label.directory_name(u64::from_ne_bytes(random));
    let path = Path::new(KEPT_DIRECTORY).join(name);
    fs::create_dir(&path)?;
    let set = Set { label, path }
        .lock()
        .context("another helper has the set")?;
    symlink(env::current_exe()?, set.set.path.join(BINARY))?;
    Ok(set)
}

/// Discards the longest unused of the sets that count, until there are fewer than `limit`.
fn make_room(limit: usize, counts: impl Fn(&Set) -> bool) -> Result<()> {
    let mut counted = Vec::from_iter(sets().filter(counts));
    counted.sort_by_cached_key(|set| set.path.metadata().and_then(|it| it.modified()).ok());
    let excess = (counted.len() + 1).saturating_sub(limit);
    let mut unused = counted.into_iter().filter_map(Set::lock);
    for _ in 0..excess {
        unused.next().context("every set is in use")?.discard();
    }
    Ok(())
}

fn sets() -> impl Iterator<Item = Set> {
    let entries = fs::read_dir(KEPT_DIRECTORY).into_iter().flatten().flatten();
    entries.filter_map(|entry| {
        Some(Set {
            label: Label::parse(entry.file_name().to_str()?)?,
            path: entry.path(),
        })
    })
}

/// A number that changes when the file is replaced or rewritten.
fn stamp(binary: &Path) -> io::Result<u64> {
    let file = binary.metadata()?;
    let mut hasher = DefaultHasher::new();
    (file.dev(), file.ino(), file.ctime(), file.ctime_nsec()).hash(&mut hasher);
    Ok(hasher.finish())
}

impl Label {
    fn directory_name(self, unique: u64) -> String {
        format!(
            "{}-{:x}-{:x}-{unique:x}",
            self.user, self.binary, self.variant
        )
    }

    fn parse(directory_name: &str) -> Option<Self> {
        let mut parts = directory_name.split('-');
        Some(Self {
            user: parts.next()?.parse().ok()?,
            binary: u64::from_str_radix(parts.next()?, 16).ok()?,
            variant: u64::from_str_radix(parts.next()?, 16).ok()?,
        })
    }
}

impl Set {
    /// Whether its last run has not handed it back, or no binary can use it.
    fn is_useless(&self) -> bool {
        !self.path.join(WITNESS).exists() || self.has_lost_its_binary()
    }

    /// Whether the binary that loaded it has been replaced or removed.
    fn has_lost_its_binary(&self) -> bool {
        match stamp(&self.path.join(BINARY)) {
            Ok(stamp) => stamp != self.label.binary,
            Err(error) => error.kind() == ErrorKind::NotFound,
        }
    }

    /// `None` if another helper has it.
    fn lock(self) -> Option<LockedSet> {
        let lock = File::open(&self.path).ok()?;
        lock.try_lock().ok()?;
        Some(LockedSet {
            set: self,
            _lock: lock,
        })
    }
}

impl LockedSet {
    /// Opens the set and empties its maps. `None` if its last job still has a socket.
    fn claim(&self) -> Result<Option<Objects>> {
        let witness = self.set.path.join(WITNESS);
        if !is_cut(bpf::open_persisted(&witness)?.as_fd()) {
            return Ok(None);
        }
        fs::remove_file(witness)?;
        let objects = Objects::open(&self.set.path)?;
        objects.empty_maps()?;
        Ok(Some(objects))
    }

    /// Programs that are still attached to a cgroup stay in force there, with their maps.
    fn discard(self) {
        // The witness goes first, so that what a kill leaves of the set is never used.
        let _ = fs::remove_file(self.set.path.join(WITNESS));
        let _ = fs::remove_dir_all(&self.set.path);
    }
}
