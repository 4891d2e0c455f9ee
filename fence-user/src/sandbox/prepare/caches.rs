//! Gives the job the project's own package caches.
//!
//! An overlay cannot be mounted twice, so runs that overlap each take a numbered set of their own.

use std::fs::TryLockError;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail};
use fence_core::printable::shown;
use fence_core::warning::Warning;
use fence_wire::mount_plan::Action;

use super::{overlay, shadow, whiteouts};
use crate::os::directory::Directory;
use crate::os::owner::create_dir_all;
use crate::sandbox::agents::store::{self, Shadow};
use crate::sandbox::outside::Overlays;
use crate::sandbox::plan::FilePlan;
use crate::sandbox::plan::private::{Cache, ShadowContents, caches_stay_read_only, cannot_replace};
use crate::sandbox::plan::requests::MountRequests;
use crate::sandbox::review::CacheSet;

/// Locks a set for this run, if the plan has caches. If that fails, the run goes on without them.
pub fn take_set(plan: &mut FilePlan) -> Option<CacheSet> {
    if plan.private.caches.is_empty() {
        return None;
    }
    let store = plan.private.store.as_ref()?;
    match lock_free_set(store, &plan.inputs.loaded.project) {
        Ok(set) => Some(set),
        Err(error) => {
            plan.warnings
                .push(Warning::Notice(caches_stay_read_only(&error)));
            plan.private.withdraw_caches(&mut plan.requests, |_| true);
            None
        }
    }
}

/// Supplies each cache of `plan` from `set`. Returns the overlays, which the jail attaches.
pub fn fill(set: &CacheSet, plan: &mut FilePlan, overlays: Overlays) -> Result<Vec<OwnedFd>> {
    let requests = &mut plan.requests;
    // The job must not see a login that the user saves in a cache during the run.
    let absent_credentials = plan.credentials.later.missing();
    let mut mounts = Vec::new();
    for cache in &plan.private.caches {
        let place = place_in(set, &cache.real);
        create_dir_all(&place)?;
        if cache.shadow.is_some() {
            use_shadow(requests, cache, &place)?;
        } else if let Some(upper) = overlay::upper_alone(&cache.real, &place) {
            requests.supply_directory(&cache.real, &upper);
        } else {
            // Ignore an error: a filesystem that refuses a whiteout refuses the overlay too.
            let _ = whiteouts::renew(&cache.real, &place, &absent_credentials);
            match overlay::mount(overlays, &cache.real, &place) {
                Ok(mount) => {
                    requests.supply(&cache.real, Action::Attach(mounts.len()));
                    mounts.push(mount);
                }
                Err(_) => use_shadow(requests, cache, &place)?,
            }
        }
    }
    Ok(mounts)
}

/// The file in `set` that an earlier job left at `path`, in one of the private `directories`.
pub fn version_of(path: &Path, set: &CacheSet, directories: &[PathBuf]) -> Option<PathBuf> {
    for real in directories {
        let Ok(inside) = path.strip_prefix(real) else {
            continue;
        };
        let place = place_in(set, real);
        for top in [place.join(overlay::UPPER), Shadow::at(&place).files] {
            let file = top.join(inside);
            if file.symlink_metadata().is_ok_and(|it| it.is_file()) {
                return Some(file);
            }
        }
    }
    None
}

fn lock_free_set(store: &Path, project: &Path) -> Result<CacheSet> {
    let sets = store::cache_sets(store, project);
    for number in 0..u32::MAX {
        let path = sets.join(number.to_string());
        create_dir_all(&path)?;
        let lock = Directory::open(&path)?;
        match lock.file().try_lock() {
            // Another run's keeper may have removed the set before this one locked it.
            Ok(()) if lock.file().metadata()?.nlink() == 0 => {}
            Ok(()) => {
                let store = store.into();
                return Ok(CacheSet { store, path, lock });
            }
            Err(TryLockError::WouldBlock) => {}
            Err(TryLockError::Error(error)) => return Err(error.into()),
        }
    }
    bail!("every cache is in use")
}

fn place_in(set: &CacheSet, real: &Path) -> PathBuf {
    set.path.join(store::name_for(real))
}

/// For a cache that the planner has given a shadow, or whose overlay the kernel has refused.
fn use_shadow(requests: &mut MountRequests, cache: &Cache, place: &Path) -> Result<()> {
    let mut fill = || -> Result<()> {
        let shadow = shadow::make(place)?;
        let contents = match &cache.shadow {
            Some(contents) => contents,
            None => &ShadowContents::request(requests, &cache.real, &cache.spec)?,
        };
        shadow::fill(&shadow, contents)?;
        requests.supply_directory(&cache.real, &shadow.files);
        Ok(())
    };
    fill().with_context(|| {
        format!(
            "{}; to start afresh, remove {}",
            cannot_replace(&cache.real),
            shown(place)
        )
    })
}
