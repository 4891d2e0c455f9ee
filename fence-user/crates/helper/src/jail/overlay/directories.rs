//! Opens the directories that an overlay is made of, through no symlink.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use fence_sys::fd::proc_link;
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};

pub(super) fn open(path: &Path) -> Result<OwnedFd> {
    open_directory(CWD, path, ResolveFlags::NO_SYMLINKS)
}

pub(super) fn open_below(top: &OwnedFd, inside: &Path) -> Result<OwnedFd> {
    let rules = ResolveFlags::NO_SYMLINKS | ResolveFlags::BENEATH | ResolveFlags::NO_XDEV;
    open_directory(top, &Path::new(".").join(inside), rules)
}

fn open_directory(from: impl AsFd, path: &Path, rules: ResolveFlags) -> Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    openat2(from, path, flags, Mode::empty(), rules)
        .with_context(|| format!("cannot open {}", path.display()))
}

/// A layer is named by its descriptor, since the options give commas and colons a meaning.
pub(super) fn path_of(directory: &OwnedFd) -> PathBuf {
    proc_link(directory.as_raw_fd())
}
