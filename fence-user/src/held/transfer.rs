//! Moves single paths between the user's tree and a store, for those who fill the store.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{self, AtFlags, Mode, OFlags};
use rustix::io::Errno;

use super::base::{Base, Record};
use super::store::Held;
use super::tree::{Content, Entry, Tree};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Refreshed {
    /// The job has what the user has.
    Wholly,
    /// Both changed a path, and the job keeps its own version of that.
    Partly,
}

impl Held {
    /// Moves what the job made at `path` in the user's tree into the store, in place of any version
    /// there. The base stays, or is "absent" if there was none. Can be repeated after a kill.
    pub fn take(&self, path: &Path) -> io::Result<()> {
        let users = Tree::real()?;
        if users.entry(path)? == Entry::Absent {
            return Ok(());
        }
        if matches!(self.base()?.get(path), None | Some(Record::Excluded)) {
            let mut recorder = self.recorder();
            recorder.record(path, Record::Absent);
            recorder.finish()?;
        }
        let (from, name) = users.around(path)?;
        let parent = path.parent().ok_or(ErrorKind::InvalidInput)?;
        let to = self.files().make_directories(parent, 0o700)?;
        self.files().remove(path)?;
        match fs::renameat(from, name, to, name) {
            // Moving a directory needs the right to write to it.
            Err(Errno::XDEV | Errno::ACCESS) => {
                copy_tree(&users, self.files(), path)?;
                users.remove(path)
            }
            moved => Ok(moved?),
        }
    }

    /// Writes what the base has at and below `path` to the user's tree, wherever that has nothing.
    pub fn restore(&self, path: &Path) -> io::Result<()> {
        let base = self.base()?;
        let users = Tree::real()?;
        let mut ahead = vec![path.to_path_buf()];
        while let Some(path) = ahead.pop() {
            let Some(node) = base.node(&path) else {
                continue;
            };
            ahead.extend(node.children.keys().map(|name| path.join(name)));
            if users.entry(&path)? != Entry::Absent {
                continue;
            }
            let parent = path.parent().ok_or(ErrorKind::InvalidInput)?;
            let directory = || users.make_directories(parent, 0o777);
            let name = path.file_name().ok_or(ErrorKind::InvalidInput)?;
            match &node.record {
                Some(Record::Directory { mode }) => {
                    fs::mkdirat(directory()?, name, Mode::from_raw_mode(*mode))?;
                }
                Some(Record::Symlink(target)) => fs::symlinkat(target, directory()?, name)?,
                Some(Record::File { mode, content, .. }) => {
                    write_file(&directory()?, name, base.content(*content)?, *mode)?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Passes on what the user has saved, made or removed at and below `path`, wherever the job has not
    /// changed its own version. A file is rewritten in place. What `is_excluded` is not copied.
    pub fn refresh(
        &self,
        path: &Path,
        is_excluded: &dyn Fn(&Path) -> bool,
    ) -> io::Result<Refreshed> {
        let base = self.base()?;
        let users = Tree::real()?;
        let mut recorder = self.recorder();
        let mut refreshed = Refreshed::Wholly;
        let mut ahead = vec![path.to_path_buf()];
        while let Some(path) = ahead.pop() {
            if is_excluded(&path) {
                continue;
            }
            let users_entry = users.entry(&path)?;
            let jobs_entry = self.files().entry(&path)?;
            if users_entry.is_directory() && jobs_entry.is_directory() {
                let mut names = BTreeSet::from_iter(users.list(&path)?);
                let node = base.node(&path);
                names.extend(node.iter().flat_map(|node| node.children.keys().cloned()));
                ahead.extend(names.iter().map(|name| path.join(name)));
                continue;
            }
            if base.is_same_in(&users, &path)? && !users_entry.is_directory() {
                continue;
            }
            if !is_untouched(&base, self.files(), &path)? {
                refreshed = Refreshed::Partly;
                continue;
            }
            let is_file = |entry: &Entry| matches!(entry, Entry::File { .. });
            if !(is_file(&users_entry) && is_file(&jobs_entry)) {
                self.files().remove(&path)?;
            }
            if users_entry == Entry::Absent {
                recorder.record(&path, Record::Absent);
            } else {
                recorder.hold(&path, is_excluded)?;
            }
        }
        recorder.finish()?;
        Ok(refreshed)
    }
}

/// Whether `tree` has exactly what the base has, at and below `path`.
pub fn is_untouched(base: &Base, tree: &Tree, path: &Path) -> io::Result<bool> {
    let mut ahead = vec![path.to_path_buf()];
    while let Some(path) = ahead.pop() {
        if !base.is_same_in(tree, &path)? {
            return Ok(false);
        }
        if let Some(node) = base.node(&path)
            && let Some(Record::Directory { .. }) = node.record
        {
            let mut names = BTreeSet::from_iter(tree.list(&path)?);
            names.extend(node.children.keys().cloned());
            ahead.extend(names.iter().map(|name| path.join(name)));
        }
    }
    Ok(true)
}

/// Copies files, symlinks and directories. The job may have closed them to their owner.
fn copy_tree(from: &Tree, to: &Tree, path: &Path) -> io::Result<()> {
    let mut ahead = vec![path.to_path_buf()];
    while let Some(path) = ahead.pop() {
        let (directory, name) = to.around(&path)?;
        match from.entry(&path)? {
            Entry::Directory { mode } => {
                from.set_mode(&path, mode | 0o700)?;
                fs::mkdirat(directory, name, Mode::from_raw_mode(mode | 0o700))?;
                ahead.extend(from.list(&path)?.iter().map(|name| path.join(name)));
            }
            Entry::File { mode, .. } => {
                if mode & 0o400 == 0 {
                    from.set_mode(&path, mode | 0o400)?;
                }
                write_file(&directory, name, from.content(&path)?, mode)?;
            }
            Entry::Symlink { target } => fs::symlinkat(target, directory, name)?,
            Entry::Absent | Entry::Whiteout | Entry::Special => {}
        }
    }
    Ok(())
}

/// The name under which a file is written, before it gets its own. It is always the same, so that the
/// next attempt removes what a kill has left.
pub const DRAFT: &str = ".fence-draft";

/// Makes or replaces the file `name` in one step.
pub fn write_file(
    directory: &OwnedFd,
    name: &std::ffi::OsStr,
    content: Content,
    mode: u32,
) -> io::Result<()> {
    let _ = fs::unlinkat(directory, DRAFT, AtFlags::empty());
    let write = || -> io::Result<()> {
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let file = File::from(fs::openat(directory, DRAFT, flags, Mode::RUSR)?);
        content.copy_to(&file, 0)?;
        fs::fchmod(&file, Mode::from_raw_mode(mode))?;
        Ok(fs::renameat(directory, DRAFT, directory, name)?)
    };
    write().inspect_err(|_| _ = fs::unlinkat(directory, DRAFT, AtFlags::empty()))
}
