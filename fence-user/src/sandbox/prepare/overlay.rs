//! The overlay of one cache.

use std::ffi::OsString;
use std::fs::{self, File};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use anyhow::Result;
use fence_wire::overlay::{Listing, Marks, Overlay};

use crate::os::directory::Directory;
use crate::sandbox::outside::Overlays;

pub const UPPER: &str = "upper";

/// The upper directory in `place`, if the job would see nothing else through an overlay. A bind mount
/// takes a small part of the time.
pub fn upper_alone(lower: &Path, place: &Path) -> Option<PathBuf> {
    let directory = Directory::open(place).ok()?;
    // An earlier overlay may have left whiteouts, and a kernel without one a shadow directory.
    let is_new = fs::read_dir(place)
        .ok()?
        .all(|entry| entry.is_ok_and(|it| it.file_name() == UPPER));
    if !is_new || fs::read_dir(lower).ok()?.next().is_some() {
        return None;
    }
    upper(&directory, lower).ok()?;
    Some(place.join(UPPER))
}

/// The top of an overlay has the mode of its upper directory, so that gets the mode of `lower`.
fn upper(place: &Directory, lower: &Path) -> Result<Directory> {
    let upper = place.subdirectory(UPPER)?;
    let permissions = File::open(lower)?.metadata()?.permissions();
    upper.file().set_permissions(permissions)?;
    Ok(upper)
}

/// Shows the user's directory `lower`, and keeps the job's changes in `place`.
pub fn mount(overlays: Overlays, lower: &Path, place: &Path) -> Result<OwnedFd> {
    upper(&Directory::open(place)?, lower)?;
    overlays.mount(Overlay {
        lower: lower.into(),
        upper: place.join(UPPER).into(),
        work: place.join("work").into(),
        top: OsString::new(),
        marks: Marks::Readable,
        listing: Listing::default(),
    })
}
