//! Moves a cache that the project kept apart into the overlay that now shows it.
//!
//! An earlier release had an overlay for each cache. Any release keeps one in a shadow where the
//! kernel allows no overlay.

use std::ffi::OsStr;
use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use super::overlay::UPPER;
use crate::os::directory::{Directory, unlock};
use crate::sandbox::agents::store::Shadow;
use crate::sandbox::plan::FilePlan;
use crate::sandbox::review::CacheSet;

/// Lists the whiteouts that an earlier release made in an overlay, with a NUL between them.
const WHITEOUTS: &str = "whiteouts";

/// Can be repeated after a kill.
pub fn take_over(set: &CacheSet, plan: &FilePlan, top: &Path) -> io::Result<()> {
    let upper = set.place_of(top).join(UPPER);
    for real in plan.private.home.places() {
        let Ok(inside) = real.strip_prefix(top) else {
            continue;
        };
        let place = set.place_of(real);
        if !place.exists() || plan.requests.overlay_of(real) != Some(top) {
            continue;
        }
        let old = Directory::open(&place)?;
        remove_whiteouts(&old, &place)?;
        if real != top {
            move_entries(&place.join(UPPER), &upper, inside, |_| true)?;
        }
        let shadow = Shadow::at(&place);
        let is_jobs = |entry: &fs::DirEntry| is_jobs_own(entry, &shadow);
        move_entries(&shadow.files, &upper, inside, is_jobs)?;
        if real == top {
            old.remove("files")?;
            old.remove("bases")?;
        } else {
            let (sets, name) = Directory::around(&place)?;
            sets.remove(name)?;
        }
    }
    Ok(())
}

fn remove_whiteouts(old: &Directory, place: &Path) -> io::Result<()> {
    let Ok(listed) = old.read(WHITEOUTS) else {
        return Ok(());
    };
    for inside in listed.split(|&byte| byte == 0) {
        let path = place.join(UPPER).join(OsStr::from_bytes(inside));
        if let Ok((directory, name)) = Directory::around(&path)
            && let Ok(entry) = directory.join(name).symlink_metadata()
            && entry.file_type().is_char_device()
        {
            directory.remove(name)?;
        }
    }
    old.remove(WHITEOUTS)
}

/// Whether an entry of a shadow is more than a mount point, or a copy of the user's.
fn is_jobs_own(entry: &fs::DirEntry, shadow: &Shadow) -> bool {
    let Ok(file) = entry.metadata() else {
        return false;
    };
    if file.is_dir() {
        !fs::read_dir(entry.path()).is_ok_and(|mut it| it.next().is_none())
    } else {
        file.is_file() && file.len() > 0 && !shadow.bases.join(entry.file_name()).exists()
    }
}

/// Moves those entries of `from` that are wanted to the directory `inside` of `upper`, unless that has
/// one of their name.
fn move_entries(
    from: &Path,
    upper: &Path,
    inside: &Path,
    is_wanted: impl Fn(&fs::DirEntry) -> bool,
) -> io::Result<()> {
    if unlock(from).is_err() {
        return Ok(());
    }
    let mut entries = fs::read_dir(from)?.collect::<io::Result<Vec<_>>>()?;
    entries.retain(is_wanted);
    if entries.is_empty() {
        return Ok(());
    }
    let to = make_directory(upper, inside)?;
    for entry in entries {
        let target = to.join(entry.file_name());
        if target.symlink_metadata().is_err() {
            // Moving a directory takes the right to write to it.
            unlock(&entry.path())?;
            fs::rename(entry.path(), target)?;
        }
    }
    Ok(())
}

fn make_directory(upper: &Path, inside: &Path) -> io::Result<PathBuf> {
    let mut path = upper.to_owned();
    for name in inside {
        let directory = Directory::open(&path)?;
        path.push(name);
        if path.symlink_metadata().is_ok_and(|it| it.is_dir()) {
            unlock(&path)?;
        } else {
            directory.remove(name)?;
            directory.subdirectory(name)?;
        }
    }
    Ok(path)
}
