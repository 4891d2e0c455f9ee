//! Sets fanotify's marks, and reads their events.
//!
//! One mark on a whole filesystem costs nothing at the start, and has no gap in a new directory. It leaves
//! out opens and single writes, which are too many, so directories with watched paths have marks too. Where
//! the kernel refuses the first kind, as on overlayfs and FUSE, marks on directories bring everything.

use std::collections::{HashMap, HashSet};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use fence_sys::fanotify::{Event, FileId, Group, Scope};
use fence_sys::file_handle::FileHandle;
use rustix::fs::fstatvfs;

use super::{btrfs, host};

const CHANGES: u64 = libc::FAN_CREATE
    | libc::FAN_DELETE
    | libc::FAN_RENAME
    | libc::FAN_CLOSE_WRITE
    | libc::FAN_ATTRIB
    | libc::FAN_ONDIR;
/// A filesystem with no id of its own, such as FUSE or a Btrfs subvolume, needs a group to itself.
const MAX_GROUPS: usize = 8;
/// Beyond this, events are left in the kernel's queue, which may then overflow.
const MAX_READ_AHEAD: usize = 200_000;

/// What a mark on a directory brings, besides changes of its entries.
#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    Writes,
    WritesAndOpens,
}

#[derive(Default)]
pub struct Marks {
    /// The first has the marks on whole filesystems, if there are any.
    groups: Vec<Group>,
    /// The filesystems that are marked as a whole, with all the events that each was marked for.
    whole: HashMap<u64, u64>,
    /// The filesystems on which no directory can be marked.
    refusing: HashSet<u64>,
    /// The id by which each filesystem that has been seen is known. Btrfs has one for each subvolume.
    ids: HashMap<u64, u64>,
    read_ahead: Vec<Event>,
}

impl Marks {
    /// The id that events have for `directory`.
    pub fn identify(&mut self, directory: BorrowedFd) -> io::Result<FileId> {
        let own = fstatvfs(directory)?.f_fsid;
        let filesystem = *self.ids.entry(own).or_insert_with(|| {
            through_top(directory, |top| Ok(fstatvfs(top)?.f_fsid)).unwrap_or(own)
        });
        let handle = FileHandle::of(directory)?;
        Ok(FileId { filesystem, handle })
    }

    pub fn is_whole(&self, id: &FileId) -> bool {
        self.whole.contains_key(&id.filesystem)
    }

    pub fn add_filesystem(&mut self, directory: BorrowedFd, id: &FileId) -> io::Result<()> {
        if self.is_whole(id) {
            return Ok(());
        }
        let group = self.in_some_group(|group| mark_filesystem(group, directory, CHANGES))?;
        self.groups.swap(0, group);
        self.whole.insert(id.filesystem, CHANGES);
        Ok(())
    }

    pub fn add_directory(
        &mut self,
        directory: BorrowedFd,
        id: &FileId,
        detail: Detail,
    ) -> io::Result<()> {
        let wanted = match detail {
            Detail::Writes => CHANGES | libc::FAN_MODIFY,
            Detail::WritesAndOpens => CHANGES | libc::FAN_MODIFY | libc::FAN_OPEN,
        };
        let had = self.whole.get(&id.filesystem).copied();
        let missing = wanted & !had.unwrap_or(0);
        if missing == 0 {
            return Ok(());
        }
        let mask = missing | libc::FAN_ONDIR | libc::FAN_EVENT_ON_CHILD;
        if had.is_none() || !self.refusing.contains(&id.filesystem) {
            match self.in_some_group(|group| group.mark(directory, Scope::Directory, mask)) {
                Err(error) if had.is_some() && is_wrong_group(&error) => {}
                result => return result.map(drop),
            }
        }
        // Before Linux 6.8, a directory in a Btrfs subvolume takes no mark.
        self.refusing.insert(id.filesystem);
        mark_filesystem(&self.groups[0], directory, wanted)?;
        self.whole.insert(id.filesystem, wanted | had.unwrap_or(0));
        Ok(())
    }

    /// Every event so far.
    pub fn take_events(&mut self) -> io::Result<Vec<Event>> {
        let queued = self.read()?;
        let mut events = std::mem::take(&mut self.read_ahead);
        events.extend(queued);
        Ok(events)
    }

    /// Empties the kernel's queue, which is short, for the next [`Self::take_events`].
    pub fn read_ahead(&mut self) -> io::Result<()> {
        if self.read_ahead.len() < MAX_READ_AHEAD {
            self.read_ahead.extend(self.read()?);
        }
        Ok(())
    }

    pub fn has_read_ahead(&self) -> bool {
        !self.read_ahead.is_empty()
    }

    /// The first group is read last and comes first, so that no write or open is reported before the file is
    /// known to have been made.
    fn read(&self) -> io::Result<Vec<Event>> {
        let mut events = Vec::new();
        for group in self.groups.iter().rev() {
            events.splice(..0, group.read()?);
        }
        for event in &mut events {
            let entries = event.entry.iter_mut().chain(&mut event.old_entry);
            let directories = entries.map(|entry| &mut entry.directory);
            for id in directories.chain(&mut event.file) {
                id.filesystem = *self.ids.get(&id.filesystem).unwrap_or(&id.filesystem);
            }
        }
        Ok(events)
    }

    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.groups.iter().map(AsFd::as_fd)
    }

    /// Returns the number of the group that has taken the mark.
    fn in_some_group(&mut self, mark: impl Fn(&Group) -> io::Result<()>) -> io::Result<usize> {
        for (number, group) in self.groups.iter().enumerate() {
            match mark(group) {
                Err(error) if is_wrong_group(&error) => {}
                result => return result.map(|()| number),
            }
        }
        if self.groups.len() == MAX_GROUPS {
            return Err(io::Error::other("there are too many filesystems"));
        }
        let group = Group::new()?;
        mark(&group)?;
        self.groups.push(group);
        Ok(self.groups.len() - 1)
    }
}

/// Says why a mark has failed, and what would help.
pub fn explain(error: &io::Error) -> String {
    match error.raw_os_error() {
        Some(libc::EMFILE) => {
            "too many runs are watching files: raise fs.fanotify.max_user_groups".into()
        }
        Some(libc::ENOSPC) => {
            "there are too many directories: raise fs.fanotify.max_user_marks".into()
        }
        Some(libc::ENOSYS) => "this kernel has no fanotify".into(),
        Some(libc::EXDEV | libc::ENODEV | libc::EOPNOTSUPP) => {
            "this kernel's fanotify does not work on that filesystem".into()
        }
        _ => format!("cannot watch it: {error}"),
    }
}

fn mark_filesystem(group: &Group, directory: BorrowedFd, mask: u64) -> io::Result<()> {
    through_top(directory, |top| group.mark(top, Scope::Filesystem, mask))
}

/// Calls `work` with a directory that stands for the whole filesystem of `directory`.
fn through_top<T>(
    directory: BorrowedFd,
    work: impl FnOnce(BorrowedFd) -> io::Result<T>,
) -> io::Result<T> {
    if !btrfs::is_on_btrfs(directory) {
        return work(directory);
    }
    host::with_any_directory(|| work(btrfs::top_level(directory)?.as_fd()))
}

/// The kernel also answers so if no group could take the mark.
fn is_wrong_group(error: &io::Error) -> bool {
    error.raw_os_error() == Some(libc::EXDEV)
}
