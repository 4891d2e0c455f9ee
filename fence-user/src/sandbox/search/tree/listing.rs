//! Lists one directory, and tells whether it has changed since.

use std::collections::HashMap;
use std::ffi::{CStr, CString};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd};

use bytemuck::{Pod, Zeroable};
use rustix::fs::{AtFlags, FileType, Mode, OFlags, RawDir, Stat, fstat, fstatfs, openat, statat};
use rustix::time::{ClockId, clock_gettime};

use super::marks::Marks;

/// The filesystems whose ctime comes from this kernel: ext4, XFS, Btrfs, tmpfs, F2FS, ZFS, bcachefs and
/// overlayfs. On others, such as FAT or FUSE, it may be the mtime, which a job can set.
const TRUSTED_FILESYSTEMS: [u32; 8] = [
    0xef53,
    0x5846_5342,
    0x9123_683e,
    0x0102_1994,
    0xf2f5_2010,
    0x2fc1_2fc1,
    0xca45_1a4e,
    0x794c_7630,
];

/// Identifies one state of a directory's entries.
#[repr(C)]
#[derive(Clone, Copy, PartialEq, Pod, Zeroable)]
pub struct Stamp {
    device: u64,
    inode: u64,
    /// The ctime, in seconds and nanoseconds.
    changed: [i64; 2],
}

impl Stamp {
    pub const NONE: Self = Self {
        device: 0,
        inode: 0,
        changed: [0; 2],
    };

    fn of(file: &Stat) -> Self {
        Self {
            device: file.st_dev,
            inode: file.st_ino,
            changed: [file.st_ctime, file.st_ctime_nsec as i64],
        }
    }

    /// Whether the directory at `path` still has this stamp.
    pub fn holds(&self, above: BorrowedFd, path: &[u8]) -> bool {
        let now = || statat(above, path, AtFlags::SYMLINK_NOFOLLOW);
        *self != Self::NONE && now().is_ok_and(|file| Self::of(&file) == *self)
    }

    /// Whether any later change will get another ctime. One within the same tick of the clock would not,
    /// and some filesystems keep only whole seconds.
    fn is_settled(&self) -> bool {
        let now = clock_gettime(ClockId::RealtimeCoarse);
        match self.changed {
            [seconds, 0] => seconds < now.tv_sec,
            changed => changed < [now.tv_sec, now.tv_nsec],
        }
    }
}

pub struct Listing {
    /// [`Stamp::NONE`] if this listing must not be used again.
    pub stamp: Stamp,
    pub marks: Marks,
    pub subdirectories: Vec<CString>,
    pub entries: usize,
}

pub struct Lister {
    buffer: Vec<MaybeUninit<u8>>,
    /// By device.
    is_trusted: HashMap<u64, bool>,
}

impl Lister {
    pub fn new() -> Self {
        Self {
            buffer: vec![MaybeUninit::uninit(); 32 << 10],
            is_trusted: HashMap::new(),
        }
    }

    /// Reads at most `most` entries.
    pub fn list(&mut self, root: BorrowedFd, path: &CStr, most: usize) -> io::Result<Listing> {
        // The dot makes it fail for a directory that can be listed but not entered.
        let inside = [b"./", path.to_bytes(), b"/."].concat();
        let directory = openat(
            root,
            inside,
            OFlags::DIRECTORY | OFlags::CLOEXEC,
            Mode::empty(),
        )?;
        // Taken first, so that a change during the listing shows next time.
        let stamp = Stamp::of(&fstat(&directory)?);
        let is_trusted = *self.is_trusted.entry(stamp.device).or_insert_with(|| {
            fstatfs(&directory).is_ok_and(|it| TRUSTED_FILESYSTEMS.contains(&(it.f_type as u32)))
        });
        let mut listing = Listing {
            stamp: if is_trusted && stamp.is_settled() {
                stamp
            } else {
                Stamp::NONE
            },
            marks: Marks::default(),
            subdirectories: Vec::new(),
            entries: 0,
        };
        let mut entries = RawDir::new(directory.as_fd(), &mut self.buffer);
        while let Some(entry) = entries.next().transpose()? {
            let name = entry.file_name();
            if matches!(name.to_bytes(), b"." | b"..") {
                continue;
            }
            let kind = match entry.file_type() {
                FileType::Unknown => statat(&directory, name, AtFlags::SYMLINK_NOFOLLOW)
                    .map_or(FileType::Unknown, |file| {
                        FileType::from_raw_mode(file.st_mode)
                    }),
                known => known,
            };
            listing.marks.add(name.to_bytes());
            listing
                .subdirectories
                .extend(kind.is_dir().then(|| name.into()));
            listing.entries += 1;
            if listing.entries == most {
                listing.stamp = Stamp::NONE;
                break;
            }
        }
        Ok(listing)
    }
}
