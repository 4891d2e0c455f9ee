//! Gives the job the project's own version of the home and the caches.
//!
//! An overlay cannot be mounted twice, so runs that overlap each take a numbered set of their own.

mod fallback;
mod migration;
mod overlay;

use std::fs::TryLockError;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail};
use fence_core::printable::shown;
use fence_core::warning::Warning;
use fence_wire::mount_plan::Action;

use crate::os::directory::Directory;
use crate::os::owner::create_dir_all;
use crate::sandbox::agents::store;
use crate::sandbox::outside::Overlays;
use crate::sandbox::own_home::OwnHome;
use crate::sandbox::plan::FilePlan;
use crate::sandbox::plan::private::{cannot_replace, home_stays_read_only};
use crate::sandbox::plan::requests::MountRequest;
use crate::sandbox::review::{CacheSet, PrivateState};

/// Supplies each overlay of `plan`, and adds to `state` what the keeper must look after. Returns the
/// mounts, which the jail attaches.
pub fn fill(
    plan: &mut FilePlan,
    overlays: Overlays,
    state: &mut PrivateState,
) -> Result<Vec<OwnedFd>> {
    let mut mounts = Vec::new();
    let Some(set) = take_set(plan) else {
        return Ok(mounts);
    };
    let mut own = OwnHome::new(std::mem::take(&mut plan.private.home.roles));
    own.followed = show_given_credentials(plan);
    let mut refused = Vec::new();
    for top in plan.private.home.overlaid.clone() {
        let mut supply = || -> Result<()> {
            let texts = overlay::substitutes(plan, &top);
            match overlay::mount(overlays, plan, &set, &top, &texts) {
                Ok(mount) => {
                    // Nothing has been looked up through the mount yet, so its layer can still change.
                    migration::take_over(&set, plan, &top)?;
                    overlay::make_ready(&mut own, plan, &set, &top, texts)?;
                    let action = Action::Attach(mounts.len());
                    plan.requests.supply_overlay(&top, action);
                    mounts.push(mount);
                }
                Err(error) => {
                    fallback::use_shadows(&mut own, plan, &set, &top)?;
                    refused.push((top.clone(), error));
                }
            }
            Ok(())
        };
        supply().with_context(|| {
            let set = shown(&set.path);
            format!("{}; to start afresh, remove {set}", cannot_replace(&top))
        })?;
    }
    if let Some((top, error)) = refused.first() {
        plan.warnings.push(fallback::notice(top, error));
    }
    let context = plan.inputs.context;
    let later = &plan.credentials.later;
    later.guard_earlier_jobs(&mut plan.requests, |path| own.version_of(path), context);
    state.caches = Some(set);
    state.home = Some(own);
    Ok(mounts)
}

/// An overlay goes on showing a file that the user has replaced. So the job gets a mount of each key that
/// it may use, which is made again when the user renews the key.
fn show_given_credentials(plan: &mut FilePlan) -> Vec<PathBuf> {
    let mut files = plan.credentials.given.clone();
    files.retain(|file| plan.requests.overlay_of(file).is_some() && file.is_file());
    for file in &files {
        plan.requests.add(file, MountRequest::Original);
    }
    files
}

/// Locks a set for this run. If that fails, the run goes on with the user's files, read-only.
fn take_set(plan: &mut FilePlan) -> Option<CacheSet> {
    if plan.private.home.overlaid.is_empty() {
        return None;
    }
    let store = plan.private.store.as_ref()?;
    match lock_free_set(store, &plan.inputs.loaded.project) {
        Ok(set) => Some(set),
        Err(error) => {
            let notice = Warning::Notice(home_stays_read_only(&error));
            plan.warnings.push(notice);
            plan.private.home.withdraw(&mut plan.requests, |_| true);
            None
        }
    }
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
            Ok(()) => return Ok(CacheSet::begin(store.into(), path, lock)),
            Err(TryLockError::WouldBlock) => {}
            Err(TryLockError::Error(error)) => return Err(error.into()),
        }
    }
    bail!("every cache is in use")
}
