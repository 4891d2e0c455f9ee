//! Writes files that lie where the job may be able to write.

use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

use anyhow::{Result, bail, ensure};

/// Events have command lines, which are not for other users.
const NEW_LOG_MODE: u32 = 0o640;
/// A collector of metrics runs as a user of its own.
const REPLACED_MODE: u32 = 0o644;

/// Opens `path` for appending, if it is a regular file with a single hard link. The job may have
/// replaced it with a link, to make fence write to a file that the job itself cannot.
pub fn open(path: &Path) -> Result<File> {
    const REPLACED: &str = "it is a link or a special file, which the job may have put there";
    let opened = File::options()
        .append(true)
        .create(true)
        .mode(NEW_LOG_MODE)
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

/// Gives `path` new contents in one step, so that a reader or a crash sees the old or the new.
pub fn replace(path: &Path, contents: &str) -> Result<()> {
    let draft = path.with_added_extension("new");
    // Whatever is there may be a link.
    let _ = fs::remove_file(&draft);
    let mut file = File::create_new(&draft)?;
    file.write_all(contents.as_bytes())?;
    file.set_permissions(Permissions::from_mode(REPLACED_MODE))?;
    file.sync_all()?;
    Ok(fs::rename(draft, path)?)
}
