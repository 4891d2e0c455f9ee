//! One overlay: what it keeps fixed, and the layer in which the job's changes are.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use anyhow::Result;
use fence_core::warning::Warning;
use fence_wire::overlay::{Listing, Marks, Overlay, Substitute};

use crate::os::directory::{Directory, unlock};
use crate::sandbox::outside::Overlays;
use crate::sandbox::own_home::{Layer, OwnHome, clear_opaque, list_of};
use crate::sandbox::plan::FilePlan;
use crate::sandbox::plan::requests::{MountRequest, MountRequests};
use crate::sandbox::review::CacheSet;

pub const UPPER: &str = "upper";

type Substitutes = BTreeMap<PathBuf, Substitute>;

/// What the overlay at `top` has in place of those entries of its fixed directories that the job must
/// not see through it. One that only takes a mount is empty.
pub fn substitutes(plan: &FilePlan, top: &Path) -> Substitutes {
    let fixed = fixed_directories(plan, top);
    let mut substitutes = Substitutes::new();
    for path in mount_points(&plan.requests, top) {
        if path.parent().is_some_and(|it| fixed.contains(it))
            && let Ok(users) = path.symlink_metadata()
            && !users.is_symlink()
        {
            let substitute = match plan.requests.text_at(&path) {
                _ if users.is_dir() => Substitute::EmptyDirectory,
                Some(MountRequest::Text(text)) => Substitute::File(text),
                _ => Substitute::File(String::new()),
            };
            substitutes.insert(path, substitute);
        }
    }
    substitutes
}

/// Shows the user's directory `top`, and keeps the job's changes in `set`.
pub fn mount(
    overlays: Overlays,
    plan: &FilePlan,
    set: &CacheSet,
    top: &Path,
    substitutes: &Substitutes,
) -> Result<OwnedFd> {
    let place = set.place_of(top);
    let (sets, name) = Directory::around(&place)?;
    let directory = sets.subdirectory(name)?;
    // A job may have closed it.
    let _ = unlock(&directory.join(UPPER));
    // The top of an overlay has the mode of its upper directory.
    let upper = directory.subdirectory(UPPER)?;
    upper
        .file()
        .set_permissions(top.metadata()?.permissions())?;

    let inside = |path: &Path| OsString::from(path.strip_prefix(top).unwrap_or(path));
    let substitute = |(path, it): (&PathBuf, &Substitute)| (inside(path), it.clone());
    overlays.mount(Overlay {
        lower: top.into(),
        upper: place.join(UPPER).into(),
        work: place.join("work").into(),
        top: OsString::new(),
        marks: Marks::Readable,
        listing: Listing {
            fixed: fixed_directories(plan, top)
                .into_iter()
                .map(inside)
                .collect(),
            substitutes: substitutes.iter().map(substitute).collect(),
        },
    })
}

/// Takes out of the overlay at `top` what must not reach this run, and adds its layer to `own`.
pub fn make_ready(
    own: &mut OwnHome,
    plan: &mut FilePlan,
    set: &CacheSet,
    top: &Path,
    substitutes: Substitutes,
) -> Result<()> {
    let layer = Layer::new(top, set.place_of(top).join(UPPER));
    // There are some after a kill, or if the user now has a file that an earlier job made.
    let dropped = own.drop_changes(&layer)?;
    if !dropped.is_empty() {
        plan.warnings.push(Warning::Notice(format!(
            "dropped an earlier job's version of {}",
            list_of(&dropped)
        )));
    }
    for path in mount_points(&plan.requests, top) {
        clear_way(&layer, &path)?;
    }
    for (path, substitute) in substitutes {
        // With no mount on it, the job can change its version.
        if let Substitute::File(text) = substitute
            && plan.requests.text_at(&path).is_some()
            && layer.version_of(&path).symlink_metadata().is_err()
        {
            own.texts.insert(path.clone(), text.clone());
            plan.requests.add(path, MountRequest::InOverlay(text));
        }
    }
    own.layers.push(layer);
    Ok(())
}

/// The directories in which the user has a credential, or may save one.
fn fixed_directories<'a>(plan: &'a FilePlan, top: &Path) -> BTreeSet<&'a Path> {
    let mut fixed = plan.requests.directories_with_concealed();
    fixed.extend(plan.credentials.later.unchanging());
    fixed.retain(|directory| plan.requests.overlay_of(directory) == Some(top));
    fixed
}

/// The paths in the overlay at `top` at which the job is to see something else.
pub fn mount_points(requests: &MountRequests, top: &Path) -> Vec<PathBuf> {
    let is_mount_point = |path: &&Path| {
        path.parent().and_then(|it| requests.overlay_of(it)) == Some(top)
            && requests.overlay_of(path) != Some(top)
    };
    let below = requests.paths_below(top).filter(is_mount_point);
    below.map(PathBuf::from).collect()
}

/// An earlier job may have removed a mount point in a cache, or put a symlink on the way to it.
fn clear_way(layer: &Layer, path: &Path) -> io::Result<()> {
    let mut way_down = Vec::from_iter(path.ancestors().take_while(|it| *it != layer.top));
    way_down.reverse();
    for step in way_down {
        let own = layer.version_of(step);
        let Ok(jobs) = own.symlink_metadata() else {
            return Ok(());
        };
        let Ok(users) = step.symlink_metadata() else {
            return Ok(());
        };
        if jobs.is_dir() && users.is_dir() {
            unlock(&own)?;
            clear_opaque(&own);
        } else if !(jobs.is_file() && users.is_file()) {
            let (directory, name) = Directory::around(&own)?;
            return directory.remove(name);
        }
    }
    Ok(())
}
