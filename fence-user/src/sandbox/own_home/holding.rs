//! Moves a change from the job's version of the home into the run's held store.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::time::SystemTime;

use super::layer::{Change, Version, has_bytes};
use crate::held::{Entry, Held, Record, Tree};
use crate::os::directory::{Directory, MAX_FILE, unlock};

const REASON: &str = "it is in your home, and is neither cache nor state";

/// Returns false for a change that cannot be applied safely. `shown` is the text that the job saw in
/// place of the user's file.
pub(super) fn hold(
    held: &Held,
    change: &Change,
    shown: Option<&str>,
    started: SystemTime,
) -> io::Result<bool> {
    let path = &change.path;
    // The job's version lacks the user's credentials.
    let was_scrubbed = shown.is_some_and(|text| !has_bytes(path, text.as_bytes()));
    if was_scrubbed || matches!(change.version, Version::Emptied) {
        return Ok(false);
    }
    let users = Tree::real()?;
    let mut recorder = held.recorder();
    match users.entry(path)? {
        Entry::Absent => recorder.record(path, Record::Absent),
        // What the job started from is gone. With this base, `apply` reports a conflict.
        Entry::File { stamp, .. } if is_since(stamp.changed, started) => match change.version {
            Version::Own(_) => recorder.record(path, Record::Absent),
            _ => return Ok(false),
        },
        Entry::File { mode, len, .. } if len <= MAX_FILE => {
            recorder.record_content(path, users.content(path)?, mode)?;
            // The job's substitute was closed to others, which is no change of the job's.
            if let (Some(_), Version::Own(own)) = (shown, &change.version)
                && own.symlink_metadata()?.is_file()
            {
                fs::set_permissions(own, Permissions::from_mode(mode))?;
            }
        }
        Entry::Symlink { target } => recorder.record(path, Record::Symlink(target)),
        _ => return Ok(false),
    }
    recorder.protect(path, REASON);

    let parts = path.parent().zip(path.file_name());
    let (parent, name) = parts.ok_or(ErrorKind::InvalidInput)?;
    let directory = Directory::from(held.files().make_directories(parent, 0o700)?);
    // A run that this one resumes may have left a version.
    directory.remove(name)?;
    if let Version::Own(own) = &change.version {
        // Moving a directory takes the right to write to it.
        unlock(own)?;
        fs::rename(own, directory.join(name))?;
    }
    // Last, or a kill would leave a base with no version, which is a deletion.
    recorder.finish()?;
    Ok(true)
}

fn is_since(nanoseconds: i64, time: SystemTime) -> bool {
    let since_epoch = time.duration_since(SystemTime::UNIX_EPOCH);
    i128::from(nanoseconds) >= since_epoch.unwrap_or_default().as_nanos() as i128
}
