//! Lists one directory.

use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use bstr::ByteSlice;
use bytemuck::Zeroable;
use rustix::fs::{AtFlags, FileType, Mode, OFlags, RawDir, Stat, fstat, fstatfs, openat, statat};
use rustix::io::Result;

use super::index::{Identity, Link, Links};
use super::marks::Marks;
use super::stamp::Stamp;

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
