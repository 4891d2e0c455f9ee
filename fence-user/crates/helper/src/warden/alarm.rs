//! Wakes the warden as soon as a name is made beside a covered path.
//!
//! Other events can then wait and be read in batches. This uses inotify, so it also works where fanotify
//! does not.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use fence_sys::fd::proc_link;
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

#[derive(Default)]
pub struct Alarm {
    inotify: Option<OwnedFd>,
    /// Whether some directory could not be added, as when the user has too many inotify instances.
    has_gap: bool,
}

impl Alarm {
    pub fn add(&mut self, directory: BorrowedFd) {
        if self.inotify.is_none() {
            self.inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok();
        }
        let changes = WatchFlags::CREATE | WatchFlags::MOVED_TO;
        let add =
            |inotify| inotify::add_watch(inotify, proc_link(directory.as_raw_fd()), changes).ok();
        self.has_gap |= self.inotify.as_ref().and_then(add).is_none();
    }

    pub fn has_gap(&self) -> bool {
        self.has_gap
    }

    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.inotify.as_ref().map(AsFd::as_fd)
    }

    /// Returns whether it had gone off.
    pub fn reset(&self) -> bool {
        let read = |inotify| rustix::io::read(inotify, &mut [0; 8 << 10]).is_ok();
        self.inotify.as_ref().is_some_and(read)
    }
}
