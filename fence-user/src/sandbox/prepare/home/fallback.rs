//! Stands in for an overlay that the kernel has refused.
//!
//! Each directory in which tools add entries of their own gets a shadow. So the job can make any new
//! dot-directory, but of the user's, it can write only in those that are empty and in the caches of
//! the table.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use fence_core::printable::{printable, shown};
use fence_core::warning::Warning;
use fence_wire::mount_plan::Action;

use super::overlay::mount_points;
use crate::os::directory::unlock;
use crate::sandbox::own_home::{Layer, OwnHome};
use crate::sandbox::plan::FilePlan;
use crate::sandbox::plan::private::ShadowContents;
use crate::sandbox::plan::requests::MountRequest;
use crate::sandbox::prepare::shadow;
use crate::sandbox::review::CacheSet;

pub fn use_shadows(
    own: &mut OwnHome,
    plan: &mut FilePlan,
    set: &CacheSet,
    top: &Path,
) -> Result<()> {
    let home = &plan.private.home;
    let requests = &mut plan.requests;
    let mut directories = BTreeSet::from([PathBuf::from(top)]);
    for directory in home.places().flat_map(|place| place.ancestors()) {
        if requests.overlay_of(directory) == Some(top) && directory.read_dir().is_ok() {
            directories.insert(directory.into());
        }
    }
    for directory in &directories {
        requests.add(directory, MountRequest::Overlaid(None));
    }
    // So a shadow has the way to each of these, whatever its `own` says.
    for directory in &directories {
        for path in mount_points(requests, directory) {
            if !path.is_symlink() {
                requests.add(path, MountRequest::Original);
            }
        }
    }
    for real in directories {
        let spec = home.cache_at(&real).cloned().unwrap_or_default();
        let shadow = shadow::make(&set.place_of(&real))?;
        unlock(&shadow.files)?;
        let mut layer = Layer::new(&real, shadow.files.clone());
        own.drop_changes(&layer)?;

        let mut contents = ShadowContents::list(requests, &real, &spec)?;
        shadow::fill(&shadow, &contents)?;
        for path in Vec::from_iter(contents.mount_points()) {
            let name = path.file_name().unwrap_or_default();
            let is_empty = || path.read_dir().is_ok_and(|mut it| it.next().is_none());
            if !contents.shows(name) && is_empty() {
                contents.entries.remove(name);
            } else {
                requests.add(path, MountRequest::Original);
            }
        }
        let action = Action::Bind {
            source: shadow.files.into(),
            read_only: false,
        };
        requests.supply_overlay(&real, action);
        layer.placed = contents.entries;
        own.layers.push(layer);
    }
    Ok(())
}

pub fn notice(top: &Path, error: &anyhow::Error) -> Warning {
    Warning::Notice(format!(
        "the kernel allows no overlay on {} ({}), so the job's caches start empty, and your other \
         dot-directories are read-only; it takes a home and an XDG_STATE_HOME that are not on NFS or \
         overlayfs",
        shown(top),
        printable(&error.root_cause().to_string())
    ))
}
