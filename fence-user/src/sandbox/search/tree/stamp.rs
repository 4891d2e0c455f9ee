//! Tells whether a directory has changed since it was listed.

use std::os::fd::BorrowedFd;

use bytemuck::{Pod, Zeroable};
use rustix::fs::{AtFlags, Stat, statat};
use rustix::time::{ClockId, clock_gettime};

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

    pub fn of(file: &Stat) -> Self {
        Self {
            device: file.st_dev,
            inode: file.st_ino,
            changed: [file.st_ctime, file.st_ctime_nsec as i64],
        }
    }

    pub fn inode(&self) -> Option<u64> {
        (*self != Self::NONE).then_some(self.inode)
    }

    /// Whether the directory at `path` still has this stamp.
    pub fn holds(&self, above: BorrowedFd, path: &[u8]) -> bool {
        let now = || statat(above, path, AtFlags::SYMLINK_NOFOLLOW);
        *self != Self::NONE && now().is_ok_and(|file| Self::of(&file) == *self)
    }

    /// Whether any later change will get another ctime. One within the same tick of the clock would not,
    /// and some filesystems keep only whole seconds.
    pub fn is_settled(&self) -> bool {
        let now = clock_gettime(ClockId::RealtimeCoarse);
        match self.changed {
            [seconds, 0] => seconds < now.tv_sec,
            changed => changed < [now.tv_sec, now.tv_nsec],
        }
    }
}
