//! All that the warden knows, and how it sets the marks for a root, a watch or a new directory.

use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use fence_sys::fanotify::{Entry, FileId};
use fence_sys::file_handle::FileHandle;
use fence_wire::warden::{Actor, Change, Event, ToKeeper};
use rustix::fs::{CWD, Dir, FileType};

use super::alarm::Alarm;
use super::changed::ChangeLog;
use super::covers::{Covers, IfMounted};
use super::directories::{Directories, Standing};
use super::host;
use super::interests::{Interests, Watched};
use super::keeper::Keeper;
use super::marks::{self, Detail, Marks};
use super::temporaries::Temporaries;

pub struct Warden {
    pub keeper: Keeper,
    pub interests: Interests,
    pub directories: Directories,
    pub marks: Marks,
    pub alarm: Alarm,
    pub temporaries: Temporaries,
    pub changed: ChangeLog,
    /// `None` before the jail is built, and once it is gone.
    pub covers: Option<Covers>,
    pub records_death: bool,
}

/// The nearest directory above a watched path that exists.
struct Holder<'a> {
    path: &'a Path,
    opened: OwnedFd,
}

impl Warden {
    pub fn new(keeper: ToKeeper) -> Self {
        Self {
            keeper: Keeper::new(keeper),
            interests: Interests::default(),
            directories: Directories::default(),
            marks: Marks::default(),
            alarm: Alarm::default(),
            temporaries: Temporaries::default(),
            changed: ChangeLog::default(),
            covers: None,
            records_death: false,
        }
    }

    pub fn mark_root(&mut self, path: &Path) -> io::Result<()> {
        let root = host::open_directory(path)?;
        let id = self.name(path, root.as_fd(), Standing::Root)?;
        if self.marks.add_filesystem(root.as_fd(), &id).is_err() {
            self.marks
                .add_directory(root.as_fd(), &id, Detail::Writes)?;
            self.mark_tree(path, Detail::Writes, None);
        }
        Ok(())
    }

    /// Marks the directory that `path` is in, or will be made in.
    pub fn mark_watch(&mut self, path: &Path) {
        if let Err(error) = self.try_mark_watch(path) {
            self.interests.set_blind(path);
            self.keeper.report_loss(path, marks::explain(&error));
        }
    }

    /// Marks each directory in `top` that needs a mark of its own. With `maker`, also reports what those hold
    /// that had none, since no event has.
    pub fn mark_tree(&mut self, top: &Path, detail: Detail, maker: Option<Actor>) {
        let mut waiting = vec![top.to_owned()];
        while let Some(path) = waiting.pop() {
            match self.mark_and_list(&path, detail, maker) {
                Ok(directories) => waiting.extend(directories),
                // The job cannot get into a directory that the user cannot.
                Err(error)
                    if host::is_absent(&error)
                        || error.kind() == io::ErrorKind::PermissionDenied => {}
                Err(error) => return self.keeper.report_loss(top, marks::explain(&error)),
            }
        }
    }

    /// Mounts the cover of the watch at `path`, if it has one.
    pub fn cover(&mut self, path: &Path, if_mounted: IfMounted) {
        let cover = self.interests.at(path).and_then(|it| it.cover.as_ref());
        if let Some((covers, cover)) = self.covers.as_mut().zip(cover)
            && let Err(error) = covers.cover(path, cover, if_mounted)
        {
            self.keeper.report_failure(path, &error);
        }
    }

    fn try_mark_watch(&mut self, path: &Path) -> io::Result<()> {
        let Some(watched) = self.interests.at(path) else {
            return Ok(());
        };
        let has_cover = watched.cover.is_some();
        let wants_inside = watched.wants_inside();
        let detail = detail_for(watched);
        let mut holder = Holder::of(path)?;
        let directory = loop {
            if has_cover {
                self.alarm.add(holder.opened.as_fd());
            }
            let id = self.name(holder.path, holder.opened.as_fd(), Standing::Named)?;
            if Some(holder.path) == path.parent() {
                self.marks
                    .add_directory(holder.opened.as_fd(), &id, detail)?;
                break id;
            }
            self.marks
                .add_directory(holder.opened.as_fd(), &id, Detail::Writes)?;
            // A directory on the way down may have been made just before the mark.
            let nearer = Holder::of(path)?;
            if nearer.path == holder.path {
                return Ok(());
            }
            holder = nearer;
        };
        let Ok(file) = host::open(path) else {
            return Ok(());
        };
        let id = FileHandle::of(&file).map(|handle| FileId {
            handle,
            ..directory
        });
        self.interests.set_file(path, id.ok());
        if wants_inside && host::is_directory(&host::status(&file, "")?) {
            self.mark_tree(path, Detail::Writes, None);
        }
        Ok(())
    }

    /// Returns the directories in it that are still to be marked.
    fn mark_and_list(
        &mut self,
        path: &Path,
        detail: Detail,
        maker: Option<Actor>,
    ) -> io::Result<Vec<PathBuf>> {
        let opened = host::open_for_reading(CWD, path)?;
        let id = self.marks.identify(opened.as_fd())?;
        let maker = maker.filter(|_| self.directories.standing(&id) == Standing::Seen);
        self.name(path, opened.as_fd(), Standing::Named)?;
        self.marks.add_directory(opened.as_fd(), &id, detail)?;
        let mut directories = Vec::new();
        if self.marks.is_whole(&id) && detail == Detail::Writes {
            return Ok(directories);
        }
        for listed in Dir::read_from(&opened)? {
            let listed = listed?;
            let name = OsStr::from_bytes(listed.file_name().to_bytes());
            if name == "." || name == ".." {
                continue;
            }
            let is_directory = match listed.file_type() {
                FileType::Unknown => {
                    host::status(&opened, name).is_ok_and(|it| host::is_directory(&it))
                }
                kind => kind == FileType::Directory,
            };
            // A mount below a root is a root itself.
            if is_directory && host::status(&opened, name).is_ok_and(|it| !host::is_mount_root(&it))
            {
                directories.push(path.join(name));
            }
            let Some(by) = maker else {
                continue;
            };
            let entry = Entry {
                directory: id.clone(),
                name: name.into(),
            };
            let place = self.directories.place_of(&entry);
            if let Some(place) = place.filter(|place| self.interests.wants(place, by)) {
                self.keeper.report_event(Event {
                    file: FileHandle::at(&place.path).ok(),
                    path: place.path.into(),
                    change: Change::Made,
                    by,
                    is_directory,
                });
            }
        }
        Ok(directories)
    }

    fn name(
        &mut self,
        path: &Path,
        directory: BorrowedFd,
        standing: Standing,
    ) -> io::Result<FileId> {
        self.directories
            .name(&mut self.marks, path, directory, standing)
    }
}

impl<'a> Holder<'a> {
    fn of(watched: &'a Path) -> io::Result<Self> {
        for path in watched.ancestors().skip(1) {
            match host::open_directory(path) {
                Err(error) if host::is_absent(&error) => {}
                opened => {
                    return Ok(Self {
                        path,
                        opened: opened?,
                    });
                }
            }
        }
        Err(io::ErrorKind::NotFound.into())
    }
}

fn detail_for(watched: &Watched) -> Detail {
    if watched.is_secret() {
        Detail::WritesAndOpens
    } else {
        Detail::Writes
    }
}
