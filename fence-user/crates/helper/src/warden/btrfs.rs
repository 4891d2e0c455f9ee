//! Finds the top level of a Btrfs filesystem.
//!
//! The kernel refuses a mark on the whole filesystem through a subvolume, and most systems mount nothing
//! else. A mark through the top level covers every subvolume, and its events carry the top level's id.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};

use fence_sys::file_handle::FileHandle;

use super::host;

const FILEID_BTRFS_WITHOUT_PARENT: i32 = 0x4d;
const FIRST_INODE: u64 = 256;
const TOP_LEVEL_TREE: u64 = 5;
/// The top directory's generation is the transaction in which `mkfs.btrfs` made it. Recent kernels take
/// zero for any.
const GENERATIONS: std::ops::Range<u32> = 0..64;

pub fn is_on_btrfs(file: BorrowedFd) -> bool {
    let magic = libc::BTRFS_SUPER_MAGIC as u32;
    rustix::fs::fstatfs(file).is_ok_and(|filesystem| filesystem.f_type as u32 == magic)
}

/// Opens a path to the top level, which need not be mounted. Call it in [`host::with_any_directory`].
pub fn top_level(directory: BorrowedFd) -> io::Result<OwnedFd> {
    let anchor = host::open_for_reading(directory, ".".as_ref())?;
    for generation in GENERATIONS {
        let mut bytes = [FIRST_INODE, TOP_LEVEL_TREE].map(u64::to_ne_bytes).concat();
        bytes.extend(generation.to_ne_bytes());
        let handle = FileHandle::new(FILEID_BTRFS_WITHOUT_PARENT, bytes);
        if let Ok(top) = handle.open_directory(&anchor) {
            return Ok(top);
        }
    }
    Err(io::ErrorKind::NotFound.into())
}
