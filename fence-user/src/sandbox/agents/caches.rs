//! A project's own package caches, and the bound on their size.
//!
//! An overlay cannot be mounted twice, so runs that overlap each take a numbered set of their own.

use std::fs::{self, File};
use std::os::fd::{OwnedFd, RawFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context as _, Result};
use fence_core::policy::Context;
use fence_core::printable::shown;
use fence_wire::mount_plan::Action;

use super::overlay;
use super::shadow::{self, Shadow};
use super::spec::Spec;
use super::whiteouts;
use crate::os::directory::Directory;
use crate::os::owner::create_dir_all;
use crate::sandbox::plan::requests::{MountRequest, MountRequests};
use crate::sandbox::search::walk::Walk;

const CACHES: &str = "caches";
/// The most that all projects' caches keep between runs.
const MAX_GIB: u64 = 10;
/// A set with more entries than this counts as too big.
const MAX_ENTRIES: usize = 5_000_000;
/// Holds a set's size in bytes, and was last written when the set was last used.
const SIZE_FILE: &str = "size";

/// One set of caches, which this run has locked.
pub struct Caches {
    /// The directory of all projects.
    store: PathBuf,
    path: PathBuf,
    lock: Directory,
}

/// Whether one of the cache's programs is installed, or is in the project, as `mvnw` can be.
pub fn is_in_use(spec: &Spec, project: &Path, context: &Context) -> bool {
    let path = std::env::split_paths(context.variable("PATH").unwrap_or_default());
    let mut places = path.chain([project.into()]);
    places.any(|place| spec.tools.iter().any(|tool| place.join(tool).is_file()))
}

impl Caches {
    /// `place` is the project's directory in `store`.
    pub fn take(store: &Path, place: &Path) -> Result<Self> {
        for number in 0_u32.. {
            let path = place.join(CACHES).join(number.to_string());
            create_dir_all(&path)?;
            let lock = Directory::open(&path)?;
            match lock.file().try_lock() {
                Err(fs::TryLockError::Error(error)) => return Err(error.into()),
                Ok(()) if lock.file().metadata()?.nlink() > 0 => {
                    return Ok(Self {
                        store: store.into(),
                        path,
                        lock,
                    });
                }
                _ => {}
            }
        }
        anyhow::bail!("every cache is in use")
    }

    /// Has each of `caches` replaced, where `name` names its place in this set. Returns the mounts
    /// that the plan attaches.
    pub fn mount(
        &self,
        requests: &mut MountRequests,
        caches: &[(PathBuf, Spec)],
        name: fn(&Path) -> String,
        absent: &[&Path],
    ) -> Result<Vec<OwnedFd>> {
        let places = Vec::from_iter(caches.iter().map(|(real, _)| self.path.join(name(real))));
        places.iter().try_for_each(|place| create_dir_all(place))?;
        let all = caches.iter().zip(&places);
        // A job could remove the mount point for a path that has to stay the user's own.
        let (whole, mut cold): (Vec<_>, Vec<_>) =
            all.partition(|((real, _), _)| requests.shown_in(real).is_empty());
        let mut layered = Vec::new();
        for cache @ ((real, _), place) in whole {
            match overlay::upper_alone(real, place) {
                Some(upper) => {
                    let bind = Action::Bind {
                        source: upper.into(),
                        read_only: false,
                    };
                    requests.add(real, MountRequest::Replaced(bind));
                }
                None => layered.push(cache),
            }
        }
        let layers = Vec::from_iter(
            layered
                .iter()
                .map(|((real, _), place)| (&**real, &***place)),
        );
        for (real, place) in &layers {
            // A filesystem that refuses a whiteout refuses the overlay too.
            let _ = whiteouts::renew(real, place, absent);
        }
        let mut mounts = Vec::new();
        for (cache, mount) in layered.iter().zip(overlay::mount_all(&layers)?) {
            match mount {
                Some(mount) => {
                    requests.add(
                        &cache.0.0,
                        MountRequest::Replaced(Action::Attach(mounts.len())),
                    );
                    mounts.push(mount);
                }
                None => cold.push(*cache),
            }
        }
        for ((real, spec), place) in cold {
            (Shadow::at(place).and_then(|shadow| shadow.mount(requests, real, spec)))
                .with_context(|| {
                    format!(
                        "cannot give the job its own {}; to start afresh, remove {}",
                        shown(real),
                        shown(place)
                    )
                })?;
        }
        Ok(mounts)
    }

    /// The file that an earlier job left at `inside` in the cache whose place is called `name`.
    pub fn own_file(&self, name: &str, inside: &Path) -> Option<PathBuf> {
        let place = self.path.join(name);
        let versions = [overlay::UPPER, shadow::FILES].map(|top| place.join(top).join(inside));
        versions
            .into_iter()
            .find(|file| file.symlink_metadata().is_ok_and(|it| it.is_file()))
    }

    pub fn descriptor(&self) -> RawFd {
        self.lock.descriptor()
    }

    /// Notes this set's size, and removes the sets that were used least recently until all fit.
    /// Returns a line for the user if that includes this one.
    pub fn finish(self) -> Result<Option<String>> {
        let size = size_of(&self.path);
        self.lock.replace(SIZE_FILE, size.to_string().as_bytes())?;
        drop(self.lock);
        let list = |path: &Path| {
            fs::read_dir(path)
                .into_iter()
                .flatten()
                .flatten()
                .map(|entry| entry.path())
        };
        let sets = list(&self.store).flat_map(|project| list(&project.join(CACHES)));
        let mut sets = Vec::from_iter(sets.filter_map(|set| Some((last_use(&set)?, set))));
        sets.sort();
        let mut room = MAX_GIB << 30;
        for ((_, size), set) in sets.iter().rev() {
            match room.checked_sub(*size) {
                Some(left) => room = left,
                None => remove_unless_in_use(set)?,
            }
        }
        let text =
            format!("this project's package caches were over {MAX_GIB} GiB, and have been emptied");
        Ok((!self.path.exists()).then_some(text))
    }
}

fn size_of(set: &Path) -> u64 {
    let mut size = 0_u64;
    let mut walk = Walk::new(set, MAX_ENTRIES);
    walk.each(|directory, entry| {
        let path = directory.join(&entry.name);
        if entry.kind.is_dir() && fs::read_dir(&path).is_err() {
            let _ = crate::os::directory::unlock(&path);
        }
        let bytes = |file: fs::Metadata| file.len().max(file.blocks() * 512);
        size = size.saturating_add(path.symlink_metadata().map_or(0, bytes));
    });
    if walk.incomplete { u64::MAX } else { size }
}

/// When a set was last used, and its size then.
fn last_use(set: &Path) -> Option<(SystemTime, u64)> {
    let file = File::open(set.join(SIZE_FILE)).ok()?;
    Some((
        file.metadata().ok()?.modified().ok()?,
        std::io::read_to_string(file).ok()?.parse().ok()?,
    ))
}

fn remove_unless_in_use(set: &Path) -> Result<()> {
    let ((parent, name), lock) = (Directory::around(set)?, Directory::open(set)?);
    if lock.file().try_lock().is_ok() {
        parent.remove(name)?;
    }
    Ok(())
}
