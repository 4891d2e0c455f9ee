//! Turns the directory handle in an event into the path that it had then, if the user may know of it.
//!
//! Each known directory has its parent and its name, so a rename changes one record. The user may know of
//! a directory that they can list, if they have named it or may know of its parent.

use std::collections::{HashMap, HashSet};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use fence_sys::fanotify::{Entry, Event, FileId};
use fence_sys::file_handle::FileHandle;
use rustix::fs::{CWD, OFlags, fstatvfs};

use super::host;
use super::marks::Marks;

/// How many directories that were only seen in events are remembered.
const MAX_SEEN: usize = 50_000;
const MAX_NAMED: usize = 500_000;
const MAX_PATH_BYTES: usize = libc::PATH_MAX as usize;

#[derive(Default)]
pub struct Directories {
    known: HashMap<FileId, Directory>,
    /// How many have been added from events since the last of them were forgotten.
    seen: usize,
    mounts: Vec<Mount>,
    /// Where each directory is until the next of its renames that have been read and not yet handled.
    before_rename: HashMap<FileId, Entry>,
}

struct Directory {
    location: Location,
    standing: Standing,
    may_list: bool,
}

#[derive(PartialEq)]
enum Location {
    /// It is `/`, or its parent has no handle.
    At(PathBuf),
    In(Entry),
    /// It is gone, or no mount that is known leads to it.
    Unknown,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    /// An event has mentioned it.
    Seen,
    /// It has been opened by its path, with the user's rights.
    Named,
    Root,
}

/// A mount through which to open handles. It is not held open, so that the user can still unmount it.
#[derive(PartialEq)]
struct Mount {
    path: PathBuf,
    filesystem: u64,
    /// What `statvfs` says there, which differs for a Btrfs subvolume.
    own_id: u64,
}

/// A path that the user may know of.
pub struct Place {
    pub path: PathBuf,
    /// How many of its last names lie below a root.
    pub depth_in_root: usize,
}

impl Directories {
    /// Remembers `directory`, which was opened as `path`, and those above it.
    pub fn name(
        &mut self,
        marks: &mut Marks,
        path: &Path,
        directory: BorrowedFd,
        standing: Standing,
    ) -> io::Result<FileId> {
        let id = marks.identify(directory)?;
        let had = self.standing(&id);
        if had >= standing && self.locate(&id).is_some_and(|it| it.path == path) {
            return Ok(id);
        }
        if self.known.len() >= MAX_NAMED {
            return Err(io::Error::other("there are too many directories"));
        }
        let location = match self.name_parent(marks, path) {
            // A directory can be mounted inside itself.
            Some(entry) if !self.ancestry(&entry.directory).any(|above| *above == id) => {
                Location::In(entry)
            }
            _ => Location::At(path.into()),
        };
        let is_top = matches!(location, Location::At(_));
        if is_top || host::is_mount_root(&host::status(directory, "")?) {
            self.add_mount(path, directory, &id)?;
        }
        let named = Directory {
            location,
            standing: standing.max(had),
            may_list: host::may_list(directory),
        };
        self.known.insert(id.clone(), named);
        Ok(id)
    }

    pub fn standing(&self, id: &FileId) -> Standing {
        self.known.get(id).map_or(Standing::Seen, |it| it.standing)
    }

    /// Call it before handling `events`, since the filesystem already shows what they tell of.
    pub fn foresee(&mut self, events: &[Event]) {
        self.before_rename.clear();
        for event in events.iter().rev() {
            if event.has(libc::FAN_ONDIR)
                && let (Some(id), Some(entry)) = (&event.file, &event.old_entry)
            {
                self.before_rename.insert(id.clone(), entry.clone());
            }
        }
    }

    pub fn place_of(&mut self, entry: &Entry) -> Option<Place> {
        self.learn(&entry.directory);
        let mut place = self.locate(&entry.directory)?;
        if entry.name != "." {
            let is_root = self.standing(&entry.directory) == Standing::Root;
            if is_root || place.depth_in_root > 0 {
                place.depth_in_root += 1;
            }
            place.path.push(&entry.name);
        }
        Some(place)
    }

    /// `to` is missing if no mark covers the new parent.
    pub fn rename(&mut self, id: &FileId, to: Option<&Entry>) {
        if let Some(to) = to {
            self.learn(&to.directory);
        }
        self.learn(id);
        self.before_rename.remove(id);
        if let Some(directory) = self.known.get_mut(id) {
            directory.location = to.cloned().map_or(Location::Unknown, Location::In);
        }
    }

    pub fn remove(&mut self, id: &FileId) {
        if let Some(directory) = self.known.get_mut(id) {
            // Events from inside it can still follow, if the kernel has merged this one into an earlier one.
            directory.standing = Standing::Seen;
            self.seen += 1;
        }
    }

    /// Forgets the directories that are neither named nor above a named one.
    pub fn forget_seen(&mut self) {
        let mut kept = HashSet::new();
        for (id, directory) in &self.known {
            if directory.standing > Standing::Seen {
                kept.extend(self.ancestry(id).cloned());
            }
        }
        self.known.retain(|id, _| kept.contains(id));
        self.seen = 0;
    }

    /// Call it between events, so that no directory is forgotten while it is in use.
    pub fn limit_memory(&mut self) {
        if self.seen > MAX_SEEN {
            self.forget_seen();
        }
    }

    fn name_parent(&mut self, marks: &mut Marks, path: &Path) -> Option<Entry> {
        let parent = path.parent()?;
        let opened = host::open_directory(parent).ok()?;
        let directory = self
            .name(marks, parent, opened.as_fd(), Standing::Named)
            .ok()?;
        let name = path.file_name()?.into();
        Some(Entry { directory, name })
    }

    fn locate(&self, id: &FileId) -> Option<Place> {
        let mut names = Vec::new();
        let mut depth_in_root = 0;
        let mut is_vouched_for = false;
        for id in self.ancestry(id) {
            let directory = self.known.get(id)?;
            if !is_vouched_for && !directory.may_list {
                return None;
            }
            is_vouched_for |= directory.standing > Standing::Seen;
            if directory.standing == Standing::Root {
                depth_in_root = names.len();
            }
            match &directory.location {
                Location::In(entry) => names.push(&entry.name),
                Location::At(top) => {
                    let mut path = top.clone();
                    path.extend(names.iter().rev());
                    let fits = path.as_os_str().len() < MAX_PATH_BYTES;
                    return fits.then_some(Place {
                        path,
                        depth_in_root,
                    });
                }
                Location::Unknown => return None,
            }
        }
        None
    }

    /// `id`, and then each directory above it. Renames that are not yet handled can make a cycle.
    fn ancestry<'a>(&'a self, id: &'a FileId) -> impl Iterator<Item = &'a FileId> {
        let parent = |id: &&FileId| match &self.known.get(*id)?.location {
            Location::In(entry) => Some(&entry.directory),
            Location::At(_) | Location::Unknown => None,
        };
        std::iter::successors(Some(id), parent).take(MAX_PATH_BYTES / 2)
    }

    /// Looks up `id` and those above it, as far as the first that is known.
    fn learn(&mut self, id: &FileId) {
        let mut next = Some(id.clone());
        while let Some(id) = next.take().filter(|id| !self.known.contains_key(id)) {
            let mut seen = self.find(&id);
            if let Some(entry) = self.before_rename.get(&id) {
                seen.location = Location::In(entry.clone());
            }
            if let Location::In(entry) = &seen.location {
                next = Some(entry.directory.clone());
            }
            self.known.insert(id, seen);
            self.seen += 1;
        }
    }

    /// Where the directory is now. One that is gone counts as one that the user cannot list.
    fn find(&self, id: &FileId) -> Directory {
        let mut found = Directory {
            location: Location::Unknown,
            standing: Standing::Seen,
            may_list: false,
        };
        for mount in self
            .mounts
            .iter()
            .filter(|it| it.filesystem == id.filesystem)
        {
            let Ok((opened, entry)) = host::with_any_directory(|| mount.find(id)) else {
                continue;
            };
            found.may_list = host::may_list(opened);
            if let Some(entry) = entry {
                found.location = Location::In(entry);
                break;
            }
        }
        found
    }

    fn add_mount(&mut self, path: &Path, directory: BorrowedFd, id: &FileId) -> io::Result<()> {
        let mount = Mount {
            path: path.into(),
            filesystem: id.filesystem,
            own_id: fstatvfs(directory)?.f_fsid,
        };
        if !self.mounts.contains(&mount) {
            self.mounts.push(mount);
            // It may lead to a directory whose location was unknown.
            self.known.retain(|_, it| it.location != Location::Unknown);
        }
        Ok(())
    }
}

impl Mount {
    /// Also returns the directory's entry, unless it is outside this mount or another mount hides it.
    fn find(&self, id: &FileId) -> io::Result<(OwnedFd, Option<Entry>)> {
        let anchor = host::open_for_reading(CWD, &self.path)?;
        if fstatvfs(&anchor)?.f_fsid != self.own_id {
            return Err(io::ErrorKind::NotFound.into());
        }
        let opened = id.handle.open_directory(&anchor)?;
        let status = host::status(&opened, "")?;
        if status.stx_nlink == 0 {
            return Err(io::ErrorKind::NotFound.into());
        }
        let entry = || {
            let parent = host::open_at(&opened, "..".as_ref(), OFlags::PATH).ok()?;
            let path = fence_sys::fd::current_path(opened.as_raw_fd()).ok()?;
            let name = path.file_name()?;
            let is_hidden = host::status(&parent, name).is_ok_and(|it| host::is_mount_root(&it));
            if is_hidden || host::status(&parent, "").ok()?.stx_mnt_id != status.stx_mnt_id {
                return None;
            }
            let directory = FileId {
                filesystem: id.filesystem,
                handle: FileHandle::of(&parent).ok()?,
            };
            let name = name.into();
            Some(Entry { directory, name })
        };
        let entry = entry();
        Ok((opened, entry))
    }
}
