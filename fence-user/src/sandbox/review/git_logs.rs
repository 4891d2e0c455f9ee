//! Adds to the user's reflog what the job's git appended to its copy.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::PathBuf;

use fence_core::printable::shown;

use crate::os::directory::Directory;

/// The job's version of one of git's logs, in which a login is masked.
pub struct LogCopy {
    pub real: PathBuf,
    pub copy: PathBuf,
    pub at_start: Vec<u8>,
}

impl LogCopy {
    /// Returns a line for the user if that fails. The copy then stays.
    pub(super) fn finish(self) -> Option<String> {
        let error = self
            .append_new_lines()
            .and_then(|()| fs::remove_file(&self.copy))
            .err()?;
        Some(format!(
            "cannot add the job's entries to {}: {error}; they are in {}",
            shown(&self.real),
            shown(&self.copy)
        ))
    }

    fn append_new_lines(&self) -> io::Result<()> {
        let (directory, name) = Directory::around(&self.copy)?;
        let now = directory.read(name)?;
        // Each fetch writes `FETCH_HEAD` anew, and the user's own is as good.
        let added = now.strip_prefix(&self.at_start[..]).unwrap_or_default();
        if added.is_empty() {
            return Ok(());
        }
        let (directory, name) = Directory::around(&self.real)?;
        let mut log = File::options()
            .append(true)
            .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK)
            .open(directory.join(name))?;
        let metadata = log.metadata()?;
        if !metadata.is_file() || metadata.nlink() > 1 {
            return Err(io::Error::other("it is a link, or not a regular file"));
        }
        log.write_all(added)
    }
}
