//! Keeps a write in the project from changing a file elsewhere, such as one in uv's cache or an object of
//! the repository that the project was cloned from.
//!
//! The project's name for such a file gets a copy of its own. If that cannot be done, it is read-only.

mod own_copy;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Result, bail};
use fence_core::printable::shown;
use fence_core::warning::Warning;

use self::own_copy::OwnCopy;
use crate::os::parallel;
use crate::sandbox::plan::FilePlan;
use crate::sandbox::plan::protect::protect_path;
use crate::sandbox::plan::requests::MountRequest;
use crate::sandbox::search::shared_files::SharedFile;

/// How many copies are written to disk together. Each holds two descriptors.
const BATCH: usize = 256;
const FILES_PER_THREAD: usize = 8;

pub fn separate(plan: &mut FilePlan) -> Result<()> {
    let Some(search) = &plan.watch.search else {
        return Ok(());
    };
    let find = || search.shared_files(|path| plan.requests.is_writable(path));
    if find().is_empty() {
        return Ok(());
    }
    // Runs that start together take turns, and the later one finds the work done.
    let project = File::open(&search.project);
    let _turn = project.inspect(|project| _ = project.lock());
    let mut files = find();
    files.retain(|file| !own_copy::remove_if_left_over(file));
    ensure_room(&files)?;

    let mut separated = Vec::new();
    let mut closed = Vec::new();
    for batch in files.chunks(BATCH) {
        for (file, outcome) in batch.iter().zip(separate_all(batch)) {
            match outcome {
                Ok(()) => separated.push(file),
                Err(error) if is_full(&error) => bail!(no_room(&files)),
                Err(error) => closed.push((file, error)),
            }
        }
    }

    if let Some(first) = separated.first() {
        plan.warnings.push(Warning::Notice(format!(
            "the project now has its own copy of {}, so that the job cannot write through a hard link to a file elsewhere",
            such_as(first, separated.len())
        )));
    }
    if let Some((first, error)) = closed.first() {
        plan.warnings.push(Warning::Notice(format!(
            "the job cannot change {}: a hard link leads elsewhere, and no copy could take its place ({error})",
            such_as(first, closed.len())
        )));
    }
    for name in closed.iter().flat_map(|(file, _)| &file.names) {
        protect_path(&mut plan.requests, name, MountRequest::AlwaysReadOnly);
    }
    Ok(())
}

/// The copies are on disk before any takes its name, so that a power cut leaves no file empty.
fn separate_all(files: &[SharedFile]) -> Vec<io::Result<()>> {
    let copies = parallel::map(files, FILES_PER_THREAD, |file| Some(OwnCopy::of(file)));
    let mut is_on_disk = BTreeMap::new();
    let finish = |(file, copy): (&SharedFile, io::Result<OwnCopy>)| {
        let copy = copy?;
        let device = is_on_disk.entry(file.metadata.dev());
        (*device.or_insert_with(|| rustix::fs::syncfs(copy.file())))?;
        copy.take_names(&file.names)
    };
    let copies = copies.into_iter().flatten();
    files.iter().zip(copies).map(finish).collect()
}

/// Fails before the first copy, so as not to leave the user with a full disk.
fn ensure_room(files: &[SharedFile]) -> Result<()> {
    let mut by_device = BTreeMap::<u64, Vec<&SharedFile>>::new();
    for file in files {
        by_device.entry(file.metadata.dev()).or_default().push(file);
    }
    for on_device in by_device.values() {
        let name: &Path = &on_device[0].names[0];
        if let Ok(disk) = rustix::fs::statvfs(name)
            && disk.f_blocks > 0
            && disk.f_bavail * disk.f_frsize < bytes(on_device.iter().copied())
            && !own_copy::can_share_blocks(name)
        {
            bail!(no_room(files));
        }
    }
    Ok(())
}

fn is_full(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded
    )
}

fn no_room(files: &[SharedFile]) -> String {
    format!(
        "the disk has no room for a copy of {}, through whose hard links the job could change files elsewhere: free {} MiB, or list the directory under `files.read_only`",
        such_as(&files[0], files.len()),
        bytes(files).div_ceil(1 << 20)
    )
}

fn bytes<'a>(files: impl IntoIterator<Item = &'a SharedFile>) -> u64 {
    let blocks = files.into_iter().map(|file| file.metadata.blocks());
    blocks.sum::<u64>() * 512
}

fn such_as(first: &SharedFile, count: usize) -> String {
    let name = shown(&first.names[0]);
    match count {
        1 => name.to_string(),
        _ => format!("{count} files, such as {name}"),
    }
}
