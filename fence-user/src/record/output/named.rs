//! Opening the files that `--receipt` and `--events` name.

use std::fs::{self, File, Metadata, OpenOptions, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use rustix::fs::{OFlags, fcntl_getfl, fcntl_setfl};
use rustix::process::{PidfdFlags, PidfdGetfdFlags, getpid, pidfd_getfd, pidfd_open};

/// How long to wait for a FIFO to get a reader: `collector <fifo &` may not have opened it yet.
const READER_WAIT: Duration = Duration::from_secs(5);

pub(super) struct NamedFile {
    pub path: PathBuf,
    pub file: File,
    pub metadata: Metadata,
    /// The descriptor that a path such as `/dev/fd/3` stands for.
    pub inherited: Option<RawFd>,
    /// Whether opening it created the file.
    pub created: bool,
}

impl NamedFile {
    /// Opens `path` and leaves its content as it is.
    pub fn open(flag: &str, path: &Path) -> anyhow::Result<Self> {
        Self::open_checked(path).with_context(|| format!("cannot use {flag} {}", path.display()))
    }

    fn open_checked(path: &Path) -> anyhow::Result<Self> {
        let inherited = descriptor_number(path);
        let created = inherited.is_none() && fs::symlink_metadata(path).is_err();
        let (file, path) = match inherited {
            Some(number) => (duplicate(number, path)?, path.to_owned()),
            None => (open_path(path)?, fs::canonicalize(path)?),
        };
        let metadata = file.metadata()?;
        let named = Self {
            path,
            file,
            metadata,
            inherited,
            created,
        };
        if named.is_own_file() && named.metadata.nlink() > 1 {
            bail!("it has another name, by which the job could change it; remove it first");
        }
        Ok(named)
    }

    /// Removes what an earlier run left in a regular file.
    pub fn empty(&self) -> anyhow::Result<()> {
        if self.is_own_file() && self.metadata.len() > 0 {
            let cannot_empty = || format!("cannot empty {}", self.path.display());
            self.file.set_len(0).with_context(cannot_empty)?;
        }
        Ok(())
    }

    /// Takes away what the mode of a regular file gives to everyone.
    pub fn close_to_others(&self) -> anyhow::Result<()> {
        if self.is_own_file() {
            let closed = Permissions::from_mode(self.metadata.mode() & !0o007);
            let cannot_close = || format!("cannot change the mode of {}", self.path.display());
            self.file
                .set_permissions(closed)
                .with_context(cannot_close)?;
        }
        Ok(())
    }

    /// Whether it is a regular file opened by path, whose content fence may replace.
    pub fn is_own_file(&self) -> bool {
        self.inherited.is_none() && self.metadata.is_file()
    }

    /// Whether the job could write to it by its path.
    pub fn needs_protection(&self) -> bool {
        self.is_own_file() || (self.inherited.is_none() && self.metadata.file_type().is_fifo())
    }
}

/// Switches `file` to append mode, so that writes stay correct after logrotate's copytruncate or
/// another run's writes. If a killed run left a partial last line, adds its newline.
pub(super) fn write_at_end(mut file: &File) -> io::Result<()> {
    fcntl_setfl(file, OFlags::APPEND)?;
    let mut last = [b'\n'];
    if let Some(at) = file.metadata()?.len().checked_sub(1)
        && let Ok(reader) = File::open(fence_sys::fd::proc_link(file.as_raw_fd()))
    {
        reader.read_at(&mut last, at)?;
    }
    if last != [b'\n'] {
        file.write_all(b"\n")?;
    }
    Ok(())
}

/// Never follows a final symlink: the job of an earlier run may have planted it.
fn open_path(path: &Path) -> anyhow::Result<File> {
    let mut options = OpenOptions::new();
    options.write(true).create(true).truncate(false);
    options.custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK | libc::O_NOCTTY);
    let is_fifo = || fs::metadata(path).is_ok_and(|metadata| metadata.file_type().is_fifo());
    let deadline = Instant::now() + READER_WAIT;
    loop {
        match options.open(path) {
            Ok(file) => return Ok(file),
            Err(error) if error.raw_os_error() == Some(libc::ENXIO) && is_fifo() => {
                if Instant::now() >= deadline {
                    bail!("nothing reads this pipe; start its reader first");
                }
                thread::sleep(Duration::from_millis(5));
            }
            Err(_) if path.is_symlink() => {
                bail!("it is a symbolic link; remove it, or name the file that it points to")
            }
            Err(error) if error.kind() == ErrorKind::NotFound => {
                bail!("its directory does not exist; create that first")
            }
            Err(error) if error.kind() == ErrorKind::ReadOnlyFilesystem => {
                bail!("its filesystem is read-only; in a systemd unit, put it under LogsDirectory=")
            }
            Err(error) => return Err(error.into()),
        }
    }
}

fn descriptor_number(path: &Path) -> Option<RawFd> {
    match path.to_str()? {
        "-" | "/dev/stdout" => Some(1),
        "/dev/stderr" => Some(2),
        path => ["/dev/fd/", "/proc/self/fd/"]
            .iter()
            .find_map(|directory| path.strip_prefix(directory)?.parse().ok()),
    }
}

/// Duplicates descriptor `number`. A duplicate shares the file offset, and works for a socket or
/// another user's pipe. Reopening the path does neither, so it is only a fallback.
fn duplicate(number: RawFd, path: &Path) -> anyhow::Result<File> {
    let reopen = || OpenOptions::new().append(true).open(path);
    let file = match number {
        1 => io::stdout().as_fd().try_clone_to_owned()?.into(),
        2 => io::stderr().as_fd().try_clone_to_owned()?.into(),
        _ => pidfd_open(getpid(), PidfdFlags::empty())
            .and_then(|own| pidfd_getfd(own, number, PidfdGetfdFlags::empty()))
            .map(File::from)
            .or_else(|_| reopen())
            .context("that descriptor is not open (sudo closes them); name a file or a FIFO")?,
    };
    if !fcntl_getfl(&file)?.intersects(OFlags::WRONLY | OFlags::RDWR) {
        bail!("that descriptor is not open for writing");
    }
    Ok(file)
}
