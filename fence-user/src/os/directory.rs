//! A directory that a job can write, as fence uses it from outside the jail: no symlink is followed,
//! and no pipe or device is opened.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};

/// The largest file that is read.
pub const MAX_FILE: u64 = 64 << 20;

pub struct Directory(File);

impl From<OwnedFd> for Directory {
    fn from(directory: OwnedFd) -> Self {
        Self(directory.into())
    }
}

impl Directory {
    /// Fails if any component of `path` is a symlink.
    pub fn open(path: &Path) -> io::Result<Self> {
        let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
        let fd = openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?;
        Ok(Self(fd.into()))
    }

    /// The directory that holds `path`, and the name in it.
    pub fn around(path: &Path) -> io::Result<(Self, &Path)> {
        let (parent, name) = path
            .parent()
            .zip(path.file_name())
            .ok_or(ErrorKind::InvalidInput)?;
        Ok((Self::open(parent)?, name.as_ref()))
    }

    /// A path to the entry `name` that stays valid whatever happens to the directories above.
    pub fn join(&self, name: impl AsRef<Path>) -> PathBuf {
        fence_sys::fd::proc_link(self.descriptor()).join(name)
    }

    pub fn file(&self) -> &File {
        &self.0
    }

    pub fn descriptor(&self) -> RawFd {
        self.0.as_raw_fd()
    }

    /// Opens the subdirectory `name`, which is made if it is missing.
    pub fn subdirectory(&self, name: impl AsRef<Path>) -> io::Result<Self> {
        let path = self.join(name);
        match fs::DirBuilder::new().mode(0o700).create(&path) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error),
            _ => {}
        }
        let flags = libc::O_DIRECTORY | libc::O_NOFOLLOW;
        File::options()
            .read(true)
            .custom_flags(flags)
            .open(path)
            .map(Self)
    }

    pub fn read(&self, name: impl AsRef<Path>) -> io::Result<Vec<u8>> {
        let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
        let file = File::options()
            .read(true)
            .custom_flags(flags)
            .open(self.join(name))?;
        let metadata = file.metadata()?;
        if !metadata.is_file() || metadata.len() > MAX_FILE {
            return Err(io::Error::other(
                "it is not a regular file of at most 64 MiB",
            ));
        }
        let mut bytes = Vec::new();
        file.take(MAX_FILE).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    /// Replaces the file `name` in one step, and keeps its mode. A new one has mode 0600.
    pub fn replace(&self, name: impl AsRef<Path>, bytes: &[u8]) -> io::Result<()> {
        let mut new = tempfile::NamedTempFile::new_in(self.join(""))?;
        let path = self.join(name);
        copy_mode(&path, new.as_file())?;
        new.write_all(bytes)?;
        new.persist(path)?;
        Ok(())
    }

    /// Removes the entry `name` with all that is in it, read-only directories too.
    pub fn remove(&self, name: impl AsRef<Path>) -> io::Result<()> {
        let path = self.join(&name);
        match path.symlink_metadata() {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            Ok(file) if !file.is_dir() => fs::remove_file(path),
            _ => {
                let inner = self.subdirectory(&name).or_else(|_| {
                    unlock(&path)?;
                    self.subdirectory(&name)
                })?;
                inner.0.set_permissions(Permissions::from_mode(0o700))?;
                for entry in fs::read_dir(inner.join(""))? {
                    inner.remove(PathBuf::from(entry?.file_name()))?;
                }
                fs::remove_dir(path)
            }
        }
    }
}

/// Gives `new` the mode of the regular file `old`, if there is one.
pub fn copy_mode(old: &Path, new: &File) -> io::Result<()> {
    match old.symlink_metadata() {
        Ok(old) if old.is_file() => new.set_permissions(old.permissions()),
        _ => Ok(()),
    }
}

/// Gives the owner of the directory `path` every right to it. Does nothing to any other kind of file.
pub fn unlock(path: &Path) -> io::Result<()> {
    match path.symlink_metadata()? {
        file if file.is_dir() && file.mode() & 0o700 != 0o700 => {
            fs::set_permissions(path, Permissions::from_mode(file.mode() | 0o700))
        }
        _ => Ok(()),
    }
}
