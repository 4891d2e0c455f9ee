//! Lists one directory, and tells whether it has changed since.

use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use bstr::ByteSlice;
use bytemuck::{Pod, Zeroable};
use rustix::fs::{AtFlags, FileType, Mode, OFlags, RawDir, Stat, fstat, fstatfs, openat, statat};
use rustix::io::Result;
use rustix::time::{ClockId, clock_gettime};

use super::index::{Identity, Link, Links};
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
    pub subdirectories: Vec<Vec<u8>>,
    /// Each with its name.
    pub links: Vec<(Vec<u8>, Link)>,
    pub entries: usize,
}

pub fn list(root: BorrowedFd, path: &[u8], links: Links) -> Result<Listing> {
    let directory = open(root, path)?;
    // Taken first, so that a change during the listing shows next time.
    let mut stamp = Stamp::of(&fstat(&directory)?);
    let kind = fstatfs(&directory).map(|it| it.f_type as u32);
    if !stamp.is_settled() || !kind.is_ok_and(|it| TRUSTED_FILESYSTEMS.contains(&it)) {
        stamp = Stamp::NONE;
    }
    let mut listing = Listing {
        stamp,
        marks: Marks::default(),
        subdirectories: Vec::new(),
        links: Vec::new(),
        entries: 0,
    };
    let mut buffer = [MaybeUninit::uninit(); 32 << 10];
    let mut entries = RawDir::new(directory.as_fd(), &mut buffer);
    while let Some(entry) = entries.next().transpose()? {
        let name = entry.file_name();
        if matches!(name.to_bytes(), b"." | b"..") {
            continue;
        }
        listing.entries += 1;
        listing.marks.add(name.to_bytes());
        let mut kind = entry.file_type();
        if (kind == FileType::Unknown || kind.is_file() && links != Links::Ignored)
            && let Ok(file) = statat(&directory, name, AtFlags::SYMLINK_NOFOLLOW)
        {
            kind = FileType::from_raw_mode(file.st_mode);
            if kind.is_file() && file.st_nlink > 1 && links != Links::Ignored {
                listing.links.push((name.to_bytes().into(), link(&file)));
            }
        }
        if kind.is_dir() {
            listing.subdirectories.push(name.to_bytes().into());
        }
    }
    Ok(listing)
}

/// Opens a directory at any depth.
fn open(above: BorrowedFd, path: &[u8]) -> Result<OwnedFd> {
    const LONGEST: usize = 4_000;
    let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
    let mut reached: Option<OwnedFd> = None;
    let mut rest = path;
    while let Some(slash) = rest.get(..LONGEST).and_then(|it| it.rfind_byte(b'/')) {
        let from = reached.as_ref().map_or(above, AsFd::as_fd);
        reached = Some(openat(from, &rest[..slash], flags, Mode::empty())?);
        rest = &rest[slash + 1..];
    }
    let from = reached.as_ref().map_or(above, AsFd::as_fd);
    // The dot makes it fail for a directory that can be listed but not entered.
    openat(from, [b"./", rest, b"/."].concat(), flags, Mode::empty())
}

fn link(file: &Stat) -> Link {
    Link {
        file: Identity {
            device: file.st_dev,
            inode: file.st_ino,
        },
        count: file.st_nlink as _,
        ..Link::zeroed()
    }
}
