//! File handles: the kernel's name for a file, which no rename changes and no later file reuses.

use std::ffi::CString;
use std::io;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::check;

const MAX_BYTES: usize = libc::MAX_HANDLE_SZ as usize;

/// Tells one file from all others of its filesystem.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FileHandle {
    kind: i32,
    bytes: Vec<u8>,
}

/// `struct file_handle`, with room for the longest.
#[repr(C)]
struct Raw {
    length: u32,
    kind: i32,
    bytes: [u8; MAX_BYTES],
}

impl FileHandle {
    /// Each filesystem has its own `kind`s, and its own layout of `bytes`.
    pub fn new(kind: i32, bytes: Vec<u8>) -> Self {
        Self { kind, bytes }
    }

    /// That of the file at `path`. A symlink is not followed.
    pub fn at(path: &Path) -> io::Result<Self> {
        Self::look_up(libc::AT_FDCWD, path)
    }

    pub fn of(file: impl AsFd) -> io::Result<Self> {
        Self::look_up(file.as_fd().as_raw_fd(), Path::new(""))
    }

    /// Opens the directory that has this handle, with `O_PATH`, through the mount that `anchor` is on.
    /// Needs `CAP_DAC_READ_SEARCH`.
    pub fn open_directory(&self, anchor: impl AsFd) -> io::Result<OwnedFd> {
        let mut raw = Raw {
            length: self.bytes.len() as u32,
            kind: self.kind,
            bytes: [0; MAX_BYTES],
        };
        let room = raw.bytes.get_mut(..self.bytes.len());
        room.ok_or(io::ErrorKind::InvalidInput)?
            .copy_from_slice(&self.bytes);
        let anchor = anchor.as_fd().as_raw_fd();
        let flags = libc::O_PATH | libc::O_DIRECTORY | libc::O_CLOEXEC;
        // SAFETY: the call reads `raw`, whose `length` is within its bytes. On success it returns a new
        // descriptor that nothing else owns.
        unsafe {
            let opened = libc::syscall(libc::SYS_open_by_handle_at, anchor, &raw, flags);
            Ok(OwnedFd::from_raw_fd(check(opened)? as RawFd))
        }
    }

    /// Reads a `struct file_handle` from the start of `record`. Also returns what follows it.
    pub fn parse(record: &[u8]) -> Option<(Self, &[u8])> {
        let (&length, record) = record.split_first_chunk()?;
        let (&kind, record) = record.split_first_chunk()?;
        let (bytes, rest) = record.split_at_checked(u32::from_ne_bytes(length) as usize)?;
        let handle = Self {
            kind: i32::from_ne_bytes(kind),
            bytes: bytes.into(),
        };
        Some((handle, rest))
    }

    fn look_up(from: RawFd, path: &Path) -> io::Result<Self> {
        let path = CString::new(path.as_os_str().as_bytes())?;
        let call = |flags: libc::c_int| {
            let mut raw = Raw {
                length: MAX_BYTES as u32,
                kind: 0,
                bytes: [0; MAX_BYTES],
            };
            let mut mount: libc::c_int = 0;
            // SAFETY: the path is NUL-terminated. The call writes `mount`, and at most `length` bytes of
            // `raw` after its header.
            check(unsafe {
                libc::syscall(
                    libc::SYS_name_to_handle_at,
                    from,
                    path.as_ptr(),
                    &mut raw,
                    &mut mount,
                    flags | libc::AT_EMPTY_PATH,
                )
            })?;
            Ok(Self {
                kind: raw.kind,
                bytes: raw.bytes[..raw.length as usize].into(),
            })
        };
        // `AT_HANDLE_FID` asks for the form that fanotify reports. Before Linux 6.5 there is only one.
        call(libc::AT_HANDLE_FID).or_else(|error: io::Error| match error.raw_os_error() {
            Some(libc::EINVAL) => call(0),
            _ => Err(error),
        })
    }
}
