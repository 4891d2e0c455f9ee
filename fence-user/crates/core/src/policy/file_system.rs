//! How policies are read from files. The caller supplies the implementation.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileKind {
    Regular,
    Directory,
    Symlink,
    /// A pipe, a socket or a device.
    Special,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FileInfo {
    pub kind: FileKind,
    pub owner: u32,
    pub mode: u32,
}

impl FileInfo {
    /// Whether only `owner` can write to it.
    pub(super) fn is_only_writable_by(&self, owner: u32) -> bool {
        self.owner == owner && self.mode & 0o022 == 0
    }
}

/// Which kinds of file to read. For any other kind, only metadata is returned, without blocking.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Open {
    Anything,
    Regular,
    /// A regular file that is not reached through a final symlink.
    RegularNoFollow,
}

pub trait FileSystem {
    /// Follows symlinks.
    fn metadata(&self, path: &Path) -> io::Result<FileInfo>;
    fn symlink_metadata(&self, path: &Path) -> io::Result<FileInfo>;
    fn canonicalize(&self, path: &Path) -> io::Result<PathBuf>;
    /// Reads up to `limit` bytes. The metadata comes from the same open file, so the two cannot
    /// race.
    fn read(&self, path: &Path, open: Open, limit: u64) -> io::Result<(FileInfo, Vec<u8>)>;

    fn exists(&self, path: &Path) -> bool {
        self.metadata(path).is_ok()
    }

    fn is_directory(&self, path: &Path) -> bool {
        self.metadata(path)
            .is_ok_and(|file| file.kind == FileKind::Directory)
    }

    fn is_symlink(&self, path: &Path) -> bool {
        self.symlink_metadata(path)
            .is_ok_and(|file| file.kind == FileKind::Symlink)
    }
}

/// Has no files.
pub(super) struct Empty;

impl FileSystem for Empty {
    fn metadata(&self, _: &Path) -> io::Result<FileInfo> {
        Err(ErrorKind::NotFound.into())
    }

    fn symlink_metadata(&self, _: &Path) -> io::Result<FileInfo> {
        Err(ErrorKind::NotFound.into())
    }

    fn canonicalize(&self, _: &Path) -> io::Result<PathBuf> {
        Err(ErrorKind::NotFound.into())
    }

    fn read(&self, _: &Path, _: Open, _: u64) -> io::Result<(FileInfo, Vec<u8>)> {
        Err(ErrorKind::NotFound.into())
    }
}
