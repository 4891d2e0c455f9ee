//! Resolves a path, keeping the symlinks and directories along it, and checks who can change it.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{Access, CWD, FileType, Mode, OFlags, ResolveFlags, access, fstat, openat2};
use rustix::io::Errno;
use rustix::process::getuid;

use super::privilege;

/// The kernel's limit on symlinks in one path.
const MAX_LINKS: usize = 40;

/// A path resolved one component at a time, as the kernel would.
#[derive(Default)]
pub struct ResolvedPath {
    /// The real path, or what it would be if the missing components were created.
    pub end: PathBuf,
    pub exists: bool,
    pub links: Vec<PathBuf>,
    pub directories: Vec<PathBuf>,
    /// The directory along the path that this user has no permission to enter, if any.
    pub locked: Option<PathBuf>,
}

impl ResolvedPath {
    pub fn of(path: &Path) -> Self {
        let path = std::path::absolute(path).unwrap_or_default();
        Self::without_links(&path).unwrap_or_else(|| Self::step_by_step(&path))
    }

    /// The usual case, in a few system calls however deep the path is.
    fn without_links(path: &Path) -> Option<Self> {
        let end = PathBuf::from_iter(path.components());
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        if end.components().any(|part| part == Component::ParentDir) {
            return None;
        }
        let open = |path| openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS);
        // Most of the paths that a plan asks about are missing, below a directory that is near.
        let mut last = end.as_path();
        let file = loop {
            match open(last) {
                Err(Errno::NOENT) => last = last.parent()?,
                opened => break opened.ok()?,
            }
        };
        let exists = last == end;
        let mut directories = Vec::from_iter(last.ancestors().map(PathBuf::from));
        directories.reverse();
        if exists && !FileType::from_raw_mode(fstat(file).ok()?.st_mode).is_dir() {
            directories.pop();
        }
        Some(Self {
            end,
            exists,
            directories,
            ..Self::default()
        })
    }

    fn step_by_step(path: &Path) -> Self {
        let mut resolved = Self::default();
        let mut ahead = parts(path);
        while let Some(part) = ahead.pop() {
            if part == Path::new("..") {
                resolved.end.pop();
                continue;
            }
            let next = resolved.end.join(part);
            let file = next.symlink_metadata();
            if file
                .as_ref()
                .is_err_and(|error| error.kind() == ErrorKind::PermissionDenied)
            {
                resolved.locked = Some(resolved.end.clone());
            }
            let Some(file) = file.ok().filter(|_| resolved.links.len() <= MAX_LINKS) else {
                resolved.end = next;
                resolved.end.extend(ahead.iter().rev());
                return resolved;
            };
            if file.is_symlink()
                && let Ok(target) = fs::read_link(&next)
            {
                ahead.extend(parts(&target));
                resolved.links.push(next);
                continue;
            }
            if file.is_dir() {
                resolved.directories.push(next.clone());
            }
            resolved.end = next;
        }
        resolved.exists = resolved.end.is_absolute();
        resolved
    }
}

/// Like `canonicalize`, which takes a system call for each component.
pub fn real_path(path: &Path) -> Option<PathBuf> {
    let resolved = ResolvedPath::of(path);
    resolved.exists.then_some(resolved.end)
}

/// `path` with all symlinks resolved, except in the last component.
pub fn location(path: &Path) -> PathBuf {
    match (path.parent(), path.file_name()) {
        (Some(parent), Some(name)) => ResolvedPath::of(parent).end.join(name),
        _ => ResolvedPath::of(path).end,
    }
}

/// The components of `path`, last first.
fn parts(path: &Path) -> Vec<PathBuf> {
    let named = path.components().filter(|part| *part != Component::CurDir);
    named.rev().map(|part| part.as_os_str().into()).collect()
}

/// Whether the job's user can write to `path`, or owns it and so could make it writable.
pub fn can_change(path: &Path) -> bool {
    // After dropping root this process cannot test the job's permissions, so assume that it can.
    if privilege::has_given_up_root() {
        return true;
    }
    // Until then it has the job's user and groups, and no capability to write either.
    path.metadata()
        .is_ok_and(|file| file.uid() == getuid().as_raw() || access(path, Access::WRITE_OK).is_ok())
}
