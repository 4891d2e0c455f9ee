//! fanotify, in the form that names files by their handles. The `nix` crate has only the form that opens
//! each file for the reader.

use std::ffi::{CStr, OsStr, OsString};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;

use super::check;
use super::file_handle::FileHandle;

/// The size of `struct fanotify_event_metadata`.
const METADATA_BYTES: usize = 24;

/// A queue of events, with the marks that feed it. The kernel bounds both.
pub struct Group(OwnedFd);

/// What a mark covers.
#[derive(Clone, Copy)]
pub enum Scope {
    Directory,
    /// The directory's whole filesystem, through every mount.
    Filesystem,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FileId {
    /// As in `statvfs`.
    pub filesystem: u64,
    pub handle: FileHandle,
}

/// A name in a directory. An event on a directory itself has the name `.`.
#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub directory: FileId,
    pub name: OsString,
}

#[derive(Debug, Default)]
pub struct Event {
    /// `FAN_` bits. The kernel merges events, so there can be several.
    pub mask: u64,
    /// In the reader's PID namespace, even if the process has ended. Zero for one outside that.
    pub pid: i32,
    /// For a rename, the new name. Either end is missing if no mark covers it.
    pub entry: Option<Entry>,
    pub old_entry: Option<Entry>,
    pub file: Option<FileId>,
}

impl Group {
    /// Only a group that was made with `CAP_SYS_ADMIN` reports pids.
    pub fn new() -> io::Result<Self> {
        let flags = libc::FAN_CLOEXEC | libc::FAN_NONBLOCK | libc::FAN_REPORT_DFID_NAME_TARGET;
        // SAFETY: the call accesses no memory. On success it returns a new descriptor that nothing else
        // owns.
        unsafe {
            let made = check(libc::fanotify_init(flags, libc::O_RDONLY as u32))?;
            Ok(Self(OwnedFd::from_raw_fd(made as RawFd)))
        }
    }

    /// Adds the `FAN_` bits of `mask`. The caller must be able to read `directory`.
    pub fn mark(&self, directory: BorrowedFd, scope: Scope, mask: u64) -> io::Result<()> {
        let flags = match scope {
            Scope::Directory => libc::FAN_MARK_ADD,
            Scope::Filesystem => libc::FAN_MARK_ADD | libc::FAN_MARK_FILESYSTEM,
        };
        let group = self.0.as_raw_fd();
        let directory = directory.as_raw_fd();
        // SAFETY: the call reads only the path, which is NUL-terminated.
        check(unsafe { libc::fanotify_mark(group, flags, mask, directory, c".".as_ptr()) })
            .map(drop)
    }

    /// Takes every event that is queued now.
    pub fn read(&self) -> io::Result<Vec<Event>> {
        // The kernel counts only each event's metadata, and not the records that follow it.
        let queued = rustix::io::ioctl_fionread(&self.0)? as usize / METADATA_BYTES;
        let mut events = Vec::new();
        let mut buffer = [0; 16 << 10];
        while events.len() < queued {
            let length = match rustix::io::read(&self.0, &mut buffer) {
                Err(rustix::io::Errno::AGAIN) => break,
                length => length?,
            };
            let mut rest = &buffer[..length];
            while !rest.is_empty() {
                events.push(Event::parse(&mut rest).ok_or(io::ErrorKind::InvalidData)?);
            }
        }
        Ok(events)
    }
}

impl AsFd for Group {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Event {
    /// Whether any of the `FAN_` bits in `mask` is set.
    pub fn has(&self, mask: u64) -> bool {
        self.mask & mask != 0
    }

    fn parse(bytes: &mut &[u8]) -> Option<Self> {
        let length = u32::from_ne_bytes(field(bytes, 0)?);
        let whole = bytes.split_off(..length as usize)?;
        let mut event = Self {
            mask: u64::from_ne_bytes(field(whole, 8)?),
            pid: i32::from_ne_bytes(field(whole, 20)?),
            ..Self::default()
        };
        let mut records = whole.get(METADATA_BYTES..)?;
        while !records.is_empty() {
            let length = u16::from_ne_bytes(field(records, 2)?);
            event.add_record(records.split_off(..length as usize)?)?;
        }
        Some(event)
    }

    /// Reads a `struct fanotify_event_info_fid`, and the name after it.
    fn add_record(&mut self, record: &[u8]) -> Option<()> {
        let low = u32::from_ne_bytes(field(record, 4)?);
        let high = u32::from_ne_bytes(field(record, 8)?);
        let (handle, rest) = FileHandle::parse(record.get(12..)?)?;
        let id = FileId {
            filesystem: u64::from(high) << 32 | u64::from(low),
            handle,
        };
        let entry = |directory| {
            let name = CStr::from_bytes_until_nul(rest).ok()?;
            let name = OsStr::from_bytes(name.to_bytes()).into();
            Some(Entry { directory, name })
        };
        match record[0] {
            libc::FAN_EVENT_INFO_TYPE_FID => self.file = Some(id),
            libc::FAN_EVENT_INFO_TYPE_OLD_DFID_NAME => self.old_entry = entry(id),
            _ => self.entry = entry(id),
        }
        Some(())
    }
}

fn field<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
    bytes.get(offset..)?.first_chunk().copied()
}
