//! A tree of files that is read and written by absolute path, with no symlink followed: the user's own,
//! or a store's `files/`.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{
    self, AtFlags, CWD, FileType, Mode, OFlags, RawDir, ResolveFlags, SeekFrom, Stat, Timespec,
    Timestamps,
};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

/// A job can nest directories deeper than one system call can name.
const LONGEST_PATH: usize = 4000;
const CHUNK: usize = 128 << 10;
/// A moment in 1984 that no tool gives its files. Archives cannot hold one before 1980.
const SUBSTITUTE_SECONDS: i64 = 444_444_443;

/// What `stat` says of a file that changes whenever its content does.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stamp {
    #[serde(rename = "i")]
    pub inode: u64,
    /// In nanoseconds, as `changed` is.
    #[serde(rename = "m")]
    pub modified: i64,
    #[serde(rename = "c")]
    pub changed: i64,
}

impl Stamp {
    pub fn of(stat: &Stat) -> Self {
        let nanos =
            |seconds: i64, nanos: i64| seconds.saturating_mul(1_000_000_000).saturating_add(nanos);
        Self {
            inode: stat.st_ino,
            modified: nanos(stat.st_mtime, stat.st_mtime_nsec as i64),
            changed: nanos(stat.st_ctime, stat.st_ctime_nsec as i64),
        }
    }
}

/// What is at a path.
#[derive(Clone, Debug, PartialEq)]
pub enum Entry {
    Absent,
    Directory {
        mode: u32,
    },
    File {
        mode: u32,
        len: u64,
        stamp: Stamp,
    },
    Symlink {
        target: PathBuf,
    },
    /// An overlay's mark for a deleted name.
    Whiteout,
    /// A pipe, socket or device.
    Special,
}

impl Entry {
    /// The times of a substitute for a hidden file. By them it is known wherever the job has moved it.
    pub fn substitute_times() -> Timestamps {
        let time = Timespec {
            tv_sec: SUBSTITUTE_SECONDS,
            tv_nsec: 0,
        };
        Timestamps {
            last_access: time,
            last_modification: time,
        }
    }

    pub fn at(directory: impl AsFd, name: &OsStr) -> io::Result<Self> {
        let stat = match fs::statat(&directory, name, AtFlags::SYMLINK_NOFOLLOW) {
            Err(Errno::NOENT) => return Ok(Self::Absent),
            stat => stat?,
        };
        let mode = stat.st_mode & 0o777;
        Ok(match FileType::from_raw_mode(stat.st_mode) {
            FileType::Directory => Self::Directory { mode },
            FileType::RegularFile => Self::File {
                mode,
                len: stat.st_size as u64,
                stamp: Stamp::of(&stat),
            },
            FileType::Symlink => {
                let target = fs::readlinkat(&directory, name, Vec::new())?;
                let target = OsString::from_vec(target.into_bytes()).into();
                Self::Symlink { target }
            }
            FileType::CharacterDevice if stat.st_rdev == 0 => Self::Whiteout,
            _ => Self::Special,
        })
    }

    /// Whether it stands for a hidden file, and the job has not written to it.
    pub fn is_substitute(&self) -> bool {
        matches!(self, Self::File { stamp, .. } if stamp.modified == SUBSTITUTE_SECONDS * 1_000_000_000)
    }

    pub fn is_directory(&self) -> bool {
        matches!(self, Self::Directory { .. })
    }
}

pub struct Tree(OwnedFd);

impl Tree {
    /// The files as this process sees them.
    pub fn real() -> io::Result<Self> {
        Self::at(Path::new("/"))
    }

    /// The tree in which `/` stands for `root`.
    pub fn at(root: &Path) -> io::Result<Self> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        Ok(Self(fs::openat(CWD, root, flags, Mode::empty())?))
    }

    pub(super) fn descriptor(&self) -> RawFd {
        self.0.as_raw_fd()
    }

    /// A path is absent if something other than a directory is on the way to it.
    pub fn entry(&self, path: &Path) -> io::Result<Entry> {
        match self.around(path) {
            Ok((directory, name)) => Entry::at(directory, name),
            Err(error) if is_no_directory(&error) => Ok(Entry::Absent),
            Err(error) => Err(error),
        }
    }

    /// The names in a directory, sorted.
    pub fn list(&self, path: &Path) -> io::Result<Vec<OsString>> {
        names_in(&self.open(path, OFlags::DIRECTORY)?)
    }

    /// Fails for anything but a regular file.
    pub fn content(&self, path: &Path) -> io::Result<Content> {
        let (directory, name) = self.around(path)?;
        Content::at(directory, name)
    }

    /// The directory that holds `path`, and the name in it.
    pub fn around<'a>(&self, path: &'a Path) -> io::Result<(OwnedFd, &'a OsStr)> {
        let parts = path.parent().zip(path.file_name());
        let (parent, name) = parts.ok_or(ErrorKind::InvalidInput)?;
        Ok((self.directory(parent)?, name))
    }

    /// For use with `openat` and the like.
    pub fn directory(&self, path: &Path) -> io::Result<OwnedFd> {
        self.open(path, OFlags::PATH | OFlags::DIRECTORY)
    }

    /// Like [`Self::directory`], but makes what is missing, with `mode` less the umask.
    pub fn make_directories(&self, path: &Path, mode: u32) -> io::Result<OwnedFd> {
        match (self.directory(path), path.parent().zip(path.file_name())) {
            (Err(error), Some((parent, name))) if error.kind() == ErrorKind::NotFound => {
                let parent = self.make_directories(parent, mode)?;
                match fs::mkdirat(parent, name, Mode::from_raw_mode(mode)) {
                    Ok(()) | Err(Errno::EXIST) => self.directory(path),
                    Err(error) => Err(error.into()),
                }
            }
            (opened, _) => opened,
        }
    }

    /// Removes `path` with all that is in it, however deep, and closed directories too. Another process
    /// may be removing it at the same time.
    pub fn remove(&self, path: &Path) -> io::Result<()> {
        let mut ahead = vec![path.to_path_buf()];
        while let Some(path) = ahead.pop() {
            match self.remove_one_level(&path) {
                Ok(inner) if inner.is_empty() => {}
                Ok(inner) => ahead.extend([path].into_iter().chain(inner)),
                Err(error) if is_no_directory(&error) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Removes `path`, unless it has subdirectories. Then it removes the rest, and returns those.
    fn remove_one_level(&self, path: &Path) -> io::Result<Vec<PathBuf>> {
        let (parent, name) = self.around(path)?;
        let Entry::Directory { mode } = Entry::at(&parent, name)? else {
            fs::unlinkat(parent, name, AtFlags::empty())?;
            return Ok(Vec::new());
        };
        if mode & 0o700 != 0o700 {
            // An empty one need not be opened.
            if fs::unlinkat(&parent, name, AtFlags::REMOVEDIR).is_ok() {
                return Ok(Vec::new());
            }
            self.set_mode(path, 0o700)?;
        }
        let directory = open_at(&parent, name, OFlags::DIRECTORY)?;
        let mut inner = Vec::new();
        for name in names_in(&directory)? {
            match fs::unlinkat(&directory, &name, AtFlags::empty()) {
                Ok(()) | Err(Errno::NOENT) => {}
                Err(Errno::ISDIR) => inner.push(path.join(name)),
                Err(error) => return Err(error.into()),
            }
        }
        if inner.is_empty() {
            fs::unlinkat(parent, name, AtFlags::REMOVEDIR)?;
        }
        Ok(inner)
    }

    pub fn set_mode(&self, path: &Path, mode: u32) -> io::Result<()> {
        let file = self.open(path, OFlags::PATH)?;
        let link = fence_sys::fd::proc_link(file.as_raw_fd());
        Ok(fs::chmod(link, Mode::from_raw_mode(mode))?)
    }

    /// Lets the owner read `entry`, which is at `path`. A failure shows when it is read.
    pub fn open_to_owner(&self, path: &Path, entry: &Entry) {
        let (mode, needed) = match *entry {
            Entry::Directory { mode } => (mode, 0o500),
            Entry::File { mode, .. } => (mode, 0o400),
            _ => return,
        };
        if mode & needed != needed {
            let _ = self.set_mode(path, mode | needed);
        }
    }

    pub fn open(&self, path: &Path, flags: OFlags) -> io::Result<OwnedFd> {
        let mut rest = path.as_os_str().as_bytes();
        rest = rest.strip_prefix(b"/").unwrap_or(rest);
        let mut reached = None;
        while rest.len() > LONGEST_PATH {
            let cut = memchr::memrchr(b'/', &rest[..LONGEST_PATH]).ok_or(Errno::NAMETOOLONG)?;
            let from = reached.as_ref().unwrap_or(&self.0);
            let flags = OFlags::PATH | OFlags::DIRECTORY;
            reached = Some(open_at(from, OsStr::from_bytes(&rest[..cut]), flags)?);
            rest = &rest[cut + 1..];
        }
        let rest = OsStr::from_bytes(if rest.is_empty() { b"." } else { rest });
        open_at(reached.as_ref().unwrap_or(&self.0), rest, flags)
    }
}

pub fn open_at(directory: impl AsFd, path: &OsStr, flags: OFlags) -> io::Result<OwnedFd> {
    let flags = flags | OFlags::CLOEXEC;
    let resolve = ResolveFlags::NO_SYMLINKS | ResolveFlags::BENEATH;
    Ok(fs::openat2(directory, path, flags, Mode::empty(), resolve)?)
}

/// Whether opening a directory failed because nothing, a file or a symlink is there.
pub fn is_no_directory(error: &io::Error) -> bool {
    let errno = Errno::from_io_error(error);
    matches!(errno, Some(Errno::NOENT | Errno::NOTDIR | Errno::LOOP))
}

/// The sorted names in a directory that is open for reading.
pub fn names_in(directory: &OwnedFd) -> io::Result<Vec<OsString>> {
    let mut buffer = Vec::with_capacity(32 << 10);
    let mut entries = RawDir::new(directory, buffer.spare_capacity_mut());
    let mut names = Vec::new();
    while let Some(entry) = entries.next() {
        let entry = entry?;
        let name = entry.file_name().to_bytes();
        if name != b"." && name != b".." {
            names.push(OsStr::from_bytes(name).to_owned());
        }
    }
    names.sort_unstable();
    Ok(names)
}

/// The bytes of one file, which may be a part of a larger one.
#[derive(Clone)]
pub struct Content {
    pub(super) file: Arc<File>,
    pub(super) at: u64,
    pub len: u64,
}

impl Content {
    pub fn at(directory: impl AsFd, name: &OsStr) -> io::Result<Self> {
        let file = File::from(open_at(directory, name, OFlags::NONBLOCK | OFlags::NOCTTY)?);
        let metadata = file.metadata()?;
        if !metadata.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        Ok(Self {
            file: file.into(),
            at: 0,
            len: metadata.len(),
        })
    }

    /// Fails if there are more than `most` bytes.
    pub fn bytes(mut self, most: u64) -> io::Result<Vec<u8>> {
        if self.len > most {
            return Err(ErrorKind::FileTooLarge.into());
        }
        let mut bytes = Vec::with_capacity(self.len as usize);
        self.read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    pub fn equals(mut self, mut other: Self) -> io::Result<bool> {
        if self.len != other.len {
            return Ok(false);
        }
        let mut ours = vec![0; CHUNK.min(self.len as usize)];
        let mut theirs = ours.clone();
        while self.len > 0 {
            let count = ours.len().min(self.len as usize);
            let read = self.read_exact(&mut ours[..count]);
            match read.and_then(|()| other.read_exact(&mut theirs[..count])) {
                // One of them is being rewritten.
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Ok(false),
                read => read?,
            }
            if ours[..count] != theirs[..count] {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Writes to `target` from `offset` on, where it must have no data yet. Keeps holes, and shares blocks
    /// where the filesystem can. Returns how many bytes there were, which is less than `len` if the file
    /// has shrunk.
    pub fn copy_to(self, target: &File, offset: u64) -> io::Result<u64> {
        let end = self
            .file
            .metadata()?
            .len()
            .clamp(self.at, self.at + self.len);
        let mut at = self.at;
        while at < end {
            let data = match fs::seek(&self.file, SeekFrom::Data(at)) {
                Err(Errno::NXIO) => break,
                data => data.unwrap_or(at).min(end),
            };
            at = fs::seek(&self.file, SeekFrom::Hole(data)).map_or(end, |it| it.min(end));
            let part = Self {
                file: self.file.clone(),
                at: data,
                len: at - data,
            };
            part.copy_data_to(target, offset + data - self.at)?;
        }
        let len = end - self.at;
        if target.metadata()?.len() < offset + len {
            target.set_len(offset + len)?;
        }
        Ok(len)
    }

    fn copy_data_to(mut self, target: &File, offset: u64) -> io::Result<()> {
        let mut end = offset;
        while self.len > 0 {
            let most = self.len as usize;
            match fs::copy_file_range(&self.file, Some(&mut self.at), target, Some(&mut end), most)
            {
                Ok(count) if count > 0 => self.len -= count as u64,
                // Not every pair of filesystems can. A real error comes again below.
                _ => break,
            }
        }
        let mut buffer = vec![0; CHUNK.min(self.len as usize)];
        loop {
            let count = self.read(&mut buffer)?;
            if count == 0 {
                return Ok(());
            }
            target.write_all_at(&buffer[..count], end)?;
            end += count as u64;
        }
    }
}

impl Read for Content {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let most = buffer.len().min(self.len as usize);
        if most == 0 {
            return Ok(0);
        }
        let count = self.file.read_at(&mut buffer[..most], self.at)?;
        self.at += count as u64;
        self.len -= count as u64;
        Ok(count)
    }
}
