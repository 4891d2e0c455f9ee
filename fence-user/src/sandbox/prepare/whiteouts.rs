//! Keeps a file that the user makes in a cache during a run, such as a first login, out of the overlay.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use rustix::fs::{FileType, Mode, mknodat};

use super::overlay::UPPER;
use crate::os::directory::Directory;

/// The paths of the last run's whiteouts, with a NUL between them.
const LIST: &str = "whiteouts";

/// Removes the last run's whiteouts from the overlay at `place`, and makes one for each of `absent` whose
/// directory is in `lower`. The job can still make a file of its own there.
pub fn renew(lower: &Path, place: &Path, absent: &[&Path]) -> io::Result<()> {
    let place = Directory::open(place)?;
    let old = place.read(LIST).unwrap_or_default();
    for inside in old.split(|&byte| byte == 0) {
        if let Some((directory, name)) = in_upper(&place, OsStr::from_bytes(inside).as_ref())
            && directory
                .join(name)
                .symlink_metadata()
                .is_ok_and(|it| it.file_type().is_char_device())
        {
            directory.remove(name)?;
        }
    }
    let wanted = absent
        .iter()
        .filter(|path| path.parent().is_some_and(Path::is_dir));
    let wanted = Vec::from_iter(wanted.filter_map(|path| path.strip_prefix(lower).ok()));
    let new = Vec::from_iter(wanted.iter().map(|it| it.as_os_str().as_bytes())).join(&0);
    if new != old {
        place.replace(LIST, &new)?;
    }
    for (directory, name) in wanted.iter().filter_map(|inside| in_upper(&place, inside)) {
        match mknodat(
            directory.file(),
            name,
            FileType::CharacterDevice,
            Mode::empty(),
            0,
        ) {
            Ok(()) | Err(rustix::io::Errno::EXIST) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

/// The directory for `inside` in the upper layer, and its name there. `None` if a job's file is in the way.
fn in_upper<'a>(place: &Directory, inside: &'a Path) -> Option<(Directory, &'a OsStr)> {
    let name = inside.file_name()?;
    let mut directory = place.subdirectory(UPPER).ok()?;
    for part in inside.parent()? {
        directory = directory.subdirectory(part).ok()?;
    }
    Some((directory, name))
}
