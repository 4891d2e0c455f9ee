//! Says before a copy is made that it would not fit, and what to do about that.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use fence_core::printable::shown;
use rustix::fs::{ioctl_ficlone, statvfs};

use super::survey::Survey;
use crate::held::Held;

const MIB: u64 = 1 << 20;
const BLOCK: u64 = 4096;

pub fn ensure_room(held: &Held, survey: &Survey) -> Result<()> {
    let disk = statvfs(held.directory())?;
    let free = disk.f_bavail * disk.f_frsize;
    let directories = (survey.directories.len() + survey.shared.len()) as u64;
    let contents: u64 = survey.files.iter().map(|file| file.bytes).sum();
    // Each file is there twice: as the job's, and as what the user had.
    let needed = 2 * contents + directories * BLOCK;
    // A filesystem that does not count its blocks or inodes reports none.
    if disk.f_blocks > 0 && needed > free && !shares_blocks(held, survey) {
        bail!(
            "too little disk space for a copy of the project: it needs {} MiB, and {} MiB are free{}; {}",
            needed.div_ceil(MIB),
            free / MIB,
            largest_part(&held.about.project, survey),
            advice(held.directory())
        );
    }
    let inodes = directories + survey.files.len() as u64;
    if disk.f_files > 0 && inodes > disk.f_favail {
        bail!(
            "too little disk space for a copy of the project: it needs {inodes} inodes, and {} are free; {}",
            disk.f_favail,
            advice(held.directory())
        );
    }
    Ok(())
}

/// Does `work`, and says what to do if it meets a quota, or the disk fills up after all.
pub fn explaining_full_disk(held: &Held, work: impl FnOnce() -> Result<()>) -> Result<()> {
    work().map_err(|error| explain(error, held.directory()))
}

fn explain(error: anyhow::Error, store: &Path) -> anyhow::Error {
    let full = [ErrorKind::StorageFull, ErrorKind::QuotaExceeded];
    let mut causes = error
        .chain()
        .filter_map(|it| it.downcast_ref::<io::Error>());
    if !causes.any(|cause| full.contains(&cause.kind())) {
        return error.context("cannot copy the project");
    }
    error.context(format!(
        "too little disk space for a copy of the project; {}",
        advice(store)
    ))
}

fn advice(store: &Path) -> String {
    format!(
        "free some in {} (`fence runs` lists the copies there), set XDG_STATE_HOME to a directory on another disk, or leave a part out with --hide",
        shown(store.parent().unwrap_or(store))
    )
}

/// Whether the filesystem can give a copy the blocks of the original, as Btrfs and XFS do.
fn shares_blocks(held: &Held, survey: &Survey) -> bool {
    let Some(largest) = survey.files.iter().max_by_key(|file| file.bytes) else {
        return false;
    };
    let clone = || -> io::Result<()> {
        let copy = tempfile::tempfile_in(held.directory())?;
        Ok(ioctl_ficlone(copy, File::open(&largest.path)?)?)
    };
    largest.path.is_file() && clone().is_ok()
}

fn largest_part(project: &Path, survey: &Survey) -> String {
    let mut parts = BTreeMap::<PathBuf, u64>::new();
    for file in &survey.files {
        let inside = file.path.strip_prefix(project).unwrap_or(&file.path);
        *parts.entry(inside.iter().take(1).collect()).or_default() += file.bytes;
    }
    let largest = parts.into_iter().max_by_key(|(_, bytes)| *bytes);
    largest.map_or(String::new(), |(name, _)| {
        format!(" (its largest part is {})", shown(&name))
    })
}
