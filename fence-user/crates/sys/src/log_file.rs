//! Opens a log file that lies where the job may be able to write.

use std::fs::File;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use anyhow::{Result, bail, ensure};

/// Opens `path` for appending, if it is a regular file with a single hard link. The job may have
/// replaced it with a link, to make fence write to a file that the job itself cannot.
pub fn open(path: &Path) -> Result<File> {
    const REPLACED: &str = "it is a link or a special file, which the job may have put there";
    let opened = File::options()
        .append(true)
        .create(true)
        .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK | libc::O_NOCTTY)
        .open(path);
    let file = match opened {
        Err(error) if matches!(error.raw_os_error(), Some(libc::ELOOP | libc::ENXIO)) => {
            bail!(REPLACED)
        }
        opened => opened?,
    };
    let metadata = file.metadata()?;
    ensure!(metadata.is_file() && metadata.nlink() == 1, REPLACED);
    Ok(file)
}
