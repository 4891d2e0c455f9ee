//! Masks the logins in those of git's logs that the job can write.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};

use anyhow::{Context, Result};
use fence_core::printable::shown;
use fence_core::warning::Warning;

use crate::os::directory::{Directory, MAX_FILE};
use crate::sandbox::plan::FilePlan;
use crate::sandbox::plan::credentials::{GitLog, MASK};

pub fn mask(plan: &mut FilePlan) -> Result<()> {
    let logs = std::mem::take(&mut plan.repositories.logs);
    for log in &logs {
        mask_in_place(log).with_context(|| {
            format!(
                "cannot mask a login in {}; remove it there, or add --reveal for that file",
                shown(&log.path)
            )
        })?;
    }
    if let Some(first) = logs.first() {
        plan.warnings.push(Warning::Notice(format!(
            "masked a login in git's logs, such as {}, since its host is off the list; the logs stay that way",
            shown(&first.path)
        )));
    }
    Ok(())
}

/// The file keeps its length, so a line that git appends meanwhile is not lost.
fn mask_in_place(log: &GitLog) -> io::Result<()> {
    let (directory, name) = Directory::around(&log.path)?;
    let file = File::options()
        .read(true)
        .write(true)
        .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK)
        .open(directory.join(name))?;
    let metadata = file.metadata()?;
    if !metadata.is_file() || metadata.nlink() > 1 {
        return Err(io::Error::other("it is a link, or not a regular file"));
    }
    let mut text = Vec::new();
    Read::take(&file, MAX_FILE).read_to_end(&mut text)?;
    for login in log.logins_in(&text) {
        file.write_all_at(&vec![MASK; login.len()], login.start as u64)?;
    }
    Ok(())
}
