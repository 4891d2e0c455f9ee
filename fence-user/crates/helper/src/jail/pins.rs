//! Keeps directories from being renamed, which the kernel refuses for one that is a mount point anywhere
//! in the namespace.
//!
//! The mounts go in a hidden clone, because one on the visible path would make renames into and out of
//! the directory fail with EXDEV.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::fs::{AtFlags, CWD, StatxFlags, statx};

use super::calls::{attach, copy_one, ignore_not_found};

/// Where a directory shows in a hidden clone.
struct Hidden {
    /// The id of the mount that was cloned.
    mount: u64,
    path: PathBuf,
}

/// `directories` has parents before their children. The clones go in `place`, which the job must not see.
pub fn prevent_renames(directories: &[OsString], place: &Path) -> Result<()> {
    let cannot = |directory: &Path| format!("cannot keep {} in place", directory.display());
    let directories = || directories.iter().map(Path::new);
    let mut hidden = HashMap::new();
    for (number, directory) in directories().enumerate() {
        let parent = directory.parent().and_then(|parent| hidden.get(parent));
        let own = || place.join(format!("unrenamable-{number}"));
        let found = find_or_clone(directory, parent, own).map(Some);
        let found = found.or_else(ignore_not_found);
        if let Some(found) = found.with_context(|| cannot(directory))? {
            hidden.insert(directory, found);
        }
    }
    let empty = place.join("empty");
    fs::create_dir(&empty)?;
    // A mount covers what is below it, so children come first.
    for directory in directories().rev() {
        if let Some(Hidden { path, .. }) = hidden.get(directory) {
            attach(&copy_one(CWD, &empty)?, path)
                .or_else(ignore_not_found)
                .with_context(|| cannot(directory))?;
        }
    }
    Ok(())
}

/// A directory shares its parent's clone, unless it is on another mount.
fn find_or_clone(
    directory: &Path,
    parent: Option<&Hidden>,
    own_place: impl FnOnce() -> PathBuf,
) -> Result<Hidden> {
    let file = statx(
        CWD,
        directory,
        AtFlags::SYMLINK_NOFOLLOW,
        StatxFlags::MNT_ID,
    );
    let mount = file.map_err(io::Error::from)?.stx_mnt_id;
    let path = match parent.zip(directory.file_name()) {
        Some((parent, name)) if parent.mount == mount => parent.path.join(name),
        _ => {
            let path = own_place();
            fs::create_dir(&path)?;
            attach(&copy_one(CWD, directory)?, &path)?;
            path
        }
    };
    Ok(Hidden { mount, path })
}
