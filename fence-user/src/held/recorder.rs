//! Copies the user's files into a store, and appends their records to its base.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, Stat, Timespec, Timestamps};
use rustix::io::Errno;

use super::base::{Blob, DATA, LOG, Line, Node, Record};
use super::tree::{Content, Entry, Stamp, Tree, open_at};

/// A file up to this size is read once, and written from memory to both places.
const SMALL: u64 = 256 << 10;
const BATCH: usize = 1 << 20;
/// Blocks can be shared only at offsets that are multiples of their size.
const BLOCK: u64 = 4096;
/// A write within this many nanoseconds of the last may leave a file's times as they were.
const CLOCK_TICK: i64 = 20_000_000;

/// Records are written in batches, so nothing counts until [`Recorder::finish`]. Any number of threads
/// and processes can record at once. All paths are absolute, with no symlink before the last name.
pub struct Recorder<'a> {
    store: &'a Path,
    files: &'a Tree,
    /// A blob of `small` is counted from its start, until the batch is written.
    lines: Vec<(Line, Place)>,
    small: Vec<u8>,
    last: Option<Rc<Parents>>,
}

#[derive(PartialEq)]
enum Place {
    InBatch,
    Final,
}

/// One directory, in the user's tree and in the store.
struct Parents {
    path: PathBuf,
    users: OwnedFd,
    jobs: OwnedFd,
}

impl<'a> Recorder<'a> {
    pub(super) fn new(store: &'a Path, files: &'a Tree) -> Self {
        Self {
            store,
            files,
            lines: Vec::new(),
            small: Vec::new(),
            last: None,
        }
    }

    /// Copies the user's file or tree in. What `is_excluded`, or the user cannot read, is left out
    /// and recorded as excluded.
    pub fn hold(&mut self, path: &Path, is_excluded: &dyn Fn(&Path) -> bool) -> io::Result<()> {
        let users = Tree::real()?;
        let mut ahead = vec![path.to_path_buf()];
        while let Some(next) = ahead.pop() {
            if is_excluded(&next) {
                self.record(&next, Record::Excluded);
                continue;
            }
            let listed = self.copy_entry(&next).and_then(|entry| match entry {
                Entry::Directory { .. } => users.list(&next),
                _ => Ok(Vec::new()),
            });
            match listed {
                Err(error) if error.kind() == ErrorKind::PermissionDenied && next != path => {
                    self.record(&next, Record::Excluded);
                }
                names => ahead.extend(names?.iter().map(|name| next.join(name))),
            }
        }
        Ok(())
    }

    /// Copies in one file, one symlink, or one directory without what is in it, and returns what was
    /// there. A file keeps its mode and its time. One that the store has already is rewritten in place,
    /// so that a mount of it shows the new content.
    ///
    /// It is fastest when the paths of one directory come one after another.
    pub fn copy_entry(&mut self, path: &Path) -> io::Result<Entry> {
        let name = path.file_name().ok_or(ErrorKind::InvalidInput)?;
        let parents = self.parents(path)?;
        let entry = Entry::at(&parents.users, name)?;
        match &entry {
            Entry::Absent => self.record(path, Record::Absent),
            Entry::Whiteout | Entry::Special => self.record(path, Record::Excluded),
            Entry::Symlink { target } => {
                fs::symlinkat(target, &parents.jobs, name)?;
                self.record(path, Record::Symlink(target.clone()));
            }
            Entry::Directory { mode } => {
                // Its owner must be able to fill it, and to empty it.
                let mode = mode | 0o700;
                match fs::mkdirat(&parents.jobs, name, Mode::RWXU) {
                    Ok(()) | Err(Errno::EXIST) => {}
                    Err(error) => return Err(error.into()),
                }
                let made = open_at(&parents.jobs, name, OFlags::DIRECTORY)?;
                fs::fchmod(made, Mode::from_raw_mode(mode))?;
                self.record(path, Record::Directory { mode });
            }
            Entry::File { .. } => match self.copy_file(path, &parents, name) {
                // The user has just removed it.
                Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Entry::Absent),
                copied => copied?,
            },
        }
        Ok(entry)
    }

    fn copy_file(&mut self, path: &Path, parents: &Parents, name: &OsStr) -> io::Result<()> {
        let flags = OFlags::NONBLOCK | OFlags::NOCTTY;
        let source = File::from(open_at(&parents.users, name, flags)?);
        let stat = fs::fstat(&source)?;
        if !FileType::from_raw_mode(stat.st_mode).is_file() {
            self.record(path, Record::Excluded);
            return Ok(());
        }
        let mut source = Content {
            file: source.into(),
            at: 0,
            len: stat.st_size as u64,
        };
        let copy = create(&parents.jobs, name)?;
        let (content, place) = if source.len <= SMALL {
            let at = self.small.len();
            source.read_to_end(&mut self.small)?;
            copy.write_all_at(&self.small[at..], 0)?;
            (self.small_from(at), Place::InBatch)
        } else {
            // The base comes from the copy, so the two agree even if the user is writing the file.
            let len = source.copy_to(&copy, 0)?;
            let file = copy.try_clone()?.into();
            (
                self.store_large(Content { file, at: 0, len })?,
                Place::Final,
            )
        };
        let mode = stat.st_mode & 0o777;
        fs::fchmod(&copy, Mode::from_raw_mode(mode))?;
        fs::futimens(&copy, &times_of(&stat))?;
        let stamp = Stamp::of(&fs::fstat(&copy)?);
        let is_settled = stamp.changed.abs_diff(stamp.modified) > CLOCK_TICK as u64;
        let record = Record::File {
            mode,
            content,
            stamp: is_settled.then_some(stamp),
        };
        self.push(path, record, place)
    }

    /// Gives the job `bytes` in place of the user's file, and counts them as what the user had.
    pub fn hold_as(&mut self, path: &Path, bytes: &[u8], mode: u32) -> io::Result<()> {
        let parts = path.parent().zip(path.file_name());
        let (parent, name) = parts.ok_or(ErrorKind::InvalidInput)?;
        let copy = create(&self.files.make_directories(parent, 0o700)?, name)?;
        copy.write_all_at(bytes, 0)?;
        fs::fchmod(&copy, Mode::from_raw_mode(mode))?;
        self.record_bytes(path, bytes, mode)
    }

    /// Records that the user had a file with `bytes`, and leaves the job's version alone.
    pub fn record_bytes(&mut self, path: &Path, bytes: &[u8], mode: u32) -> io::Result<()> {
        let at = self.small.len();
        self.small.extend(bytes);
        let record = Record::File {
            mode,
            content: self.small_from(at),
            stamp: None,
        };
        self.push(path, record, Place::InBatch)
    }

    /// Like [`Self::record_bytes`], for a file of any size.
    pub fn record_content(&mut self, path: &Path, content: Content, mode: u32) -> io::Result<()> {
        if content.len <= SMALL {
            return self.record_bytes(path, &content.bytes(SMALL)?, mode);
        }
        let record = Record::File {
            mode,
            content: self.store_large(content)?,
            stamp: None,
        };
        self.push(path, record, Place::Final)
    }

    /// Records what the user had, and leaves the job's version alone.
    pub fn record(&mut self, path: &Path, record: Record) {
        let line = Line::Had(path.into(), record);
        self.lines.push((line, Place::Final));
    }

    /// Records that the user had `node`, from an earlier base of this store, at `path`.
    pub fn record_tree(&mut self, path: &Path, node: Option<&Node>) {
        self.record(path, Record::Absent);
        let mut ahead = Vec::from_iter(node.map(|node| (path.to_path_buf(), node)));
        while let Some((path, node)) = ahead.pop() {
            if let Some(record) = &node.record {
                self.record(&path, record.clone());
            }
            ahead.extend(node.children.iter().map(|(name, it)| (path.join(name), it)));
        }
    }

    /// Records that `path` is protected although its name is not on the list. `reason` reads like
    /// "git runs these scripts".
    pub fn protect(&mut self, path: &Path, reason: &str) {
        let line = Line::Protected(path.into(), reason.into());
        self.lines.push((line, Place::Final));
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.write_batch()
    }

    fn parents(&mut self, path: &Path) -> io::Result<Rc<Parents>> {
        let parent = path.parent().ok_or(ErrorKind::InvalidInput)?;
        if let Some(last) = &self.last
            && last.path.as_os_str() == parent.as_os_str()
        {
            return Ok(last.clone());
        }
        let parents = Parents {
            path: parent.into(),
            users: Tree::real()?.directory(parent)?,
            jobs: self.files.make_directories(parent, 0o700)?,
        };
        Ok(self.last.insert(parents.into()).clone())
    }

    fn small_from(&self, at: usize) -> Blob {
        Blob {
            at: at as u64,
            len: (self.small.len() - at) as u64,
        }
    }

    fn push(&mut self, path: &Path, record: Record, place: Place) -> io::Result<()> {
        self.lines.push((Line::Had(path.into(), record), place));
        if self.small.len() >= BATCH {
            self.write_batch()?;
        }
        Ok(())
    }

    fn store_large(&self, content: Content) -> io::Result<Blob> {
        let (data, at) = self.reserve(content.len)?;
        let len = content.copy_to(&data, at)?;
        Ok(Blob { at, len })
    }

    /// Lengthens the data file by `len`, and returns it with the offset of the new part.
    fn reserve(&self, len: u64) -> io::Result<(File, u64)> {
        let mut options = File::options();
        options.write(true).create(true).mode(0o600);
        let data = options.open(self.store.join(DATA))?;
        data.lock()?;
        let at = data.metadata()?.len().next_multiple_of(BLOCK);
        data.set_len(at + len)?;
        data.unlock()?;
        Ok((data, at))
    }

    fn write_batch(&mut self) -> io::Result<()> {
        if self.lines.is_empty() {
            return Ok(());
        }
        let (data, at) = self.reserve(self.small.len() as u64)?;
        data.write_all_at(&self.small, at)?;
        self.small.clear();
        let mut text = vec![b'\n'];
        for (mut line, place) in self.lines.drain(..) {
            if let Line::Had(_, Record::File { content, .. }) = &mut line
                && place == Place::InBatch
            {
                content.at += at;
            }
            serde_json::to_writer(&mut text, &line)?;
            text.push(b'\n');
        }
        let mut options = File::options();
        options.append(true).create(true).mode(0o600);
        options.open(self.store.join(LOG))?.write_all(&text)
    }
}

/// Opens the job's version of a file, empty.
fn create(directory: &OwnedFd, name: &OsStr) -> io::Result<File> {
    let flags = OFlags::RDWR | OFlags::CLOEXEC | OFlags::NONBLOCK;
    let new = flags | OFlags::CREATE | OFlags::EXCL;
    match fs::openat(directory, name, new, Mode::RUSR | Mode::WUSR) {
        Err(Errno::EXIST) => {}
        file => return Ok(file?.into()),
    }
    // It may be read-only. `chmod` would follow a symlink, so it goes through a descriptor.
    let old = open_at(directory, name, OFlags::PATH)?;
    let link = fence_sys::fd::proc_link(std::os::fd::AsRawFd::as_raw_fd(&old));
    fs::chmodat(fs::CWD, &link, Mode::RUSR | Mode::WUSR, AtFlags::empty())?;
    Ok(fs::open(link, flags | OFlags::TRUNC, Mode::empty())?.into())
}

fn times_of(stat: &Stat) -> Timestamps {
    Timestamps {
        last_access: Timespec {
            tv_sec: 0,
            tv_nsec: fs::UTIME_OMIT,
        },
        last_modification: Timespec {
            tv_sec: stat.st_mtime,
            tv_nsec: stat.st_mtime_nsec as _,
        },
    }
}
