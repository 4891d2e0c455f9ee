//! Finds the changes to the user's settings among what a job wrote in one overlay or shadow.
//!
//! No job runs in the layer meanwhile. The sweep enters only a directory that the user has too, or
//! that leads to listed settings, so neither a large cache nor a deep tree of the job's slows it.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::held::Tree;
use crate::os::directory::{Directory, unlock};
use crate::sandbox::plan::private::{Entry, Role, Roles, Shape};
use crate::sandbox::search::walk::Walk;

const OPAQUE: &str = "user.overlay.opaque";
/// A new directory with more entries than this counts as having a file.
const MAX_EMPTY: usize = 10_000;

/// The directory in fence's state that takes what the job writes in one of the user's.
pub struct Layer {
    /// The user's directory.
    pub top: PathBuf,
    files: PathBuf,
    /// What fence put in a shadow.
    pub placed: BTreeMap<OsString, Entry>,
}

pub(super) struct Change {
    /// The user's path.
    pub path: PathBuf,
    pub version: Version,
}

/// What the job has at a path, each with its place in the layer.
pub(super) enum Version {
    Own(PathBuf),
    Whiteout(PathBuf),
    /// It removed the user's directory, and made another. What is in that is swept in turn.
    Emptied,
}

pub(super) struct Sweep<'a> {
    pub layer: &'a Layer,
    pub roles: &'a Roles,
    pub texts: &'a BTreeMap<PathBuf, String>,
    pub started: SystemTime,
}

impl Layer {
    pub fn new(top: &Path, files: PathBuf) -> Self {
        Self {
            top: top.into(),
            files,
            placed: BTreeMap::new(),
        }
    }

    /// Where the layer would have `path`, which is at or below its top.
    pub fn version_of(&self, path: &Path) -> PathBuf {
        let inside = path.strip_prefix(&self.top).into_iter().flatten();
        self.files.iter().chain(inside).collect()
    }

    /// Whether a shadow has at `path` what fence put there.
    fn has_as_placed(&self, path: &Path) -> bool {
        let name = path
            .file_name()
            .filter(|_| path.parent() == Some(&self.top));
        match name.and_then(|name| self.placed.get(name)) {
            Some(Entry::Copy(bytes, _)) => has_bytes(&self.version_of(path), bytes),
            Some(Entry::Link(target)) => {
                fs::read_link(self.version_of(path)).is_ok_and(|it| it == *target)
            }
            Some(Entry::DirectoryMountPoint | Entry::FileMountPoint) => true,
            None => false,
        }
    }
}

impl Change {
    /// Takes it out of the layer. Returns whether there was anything to take.
    pub fn remove(&self) -> io::Result<bool> {
        match &self.version {
            Version::Own(own) | Version::Whiteout(own) => remove(own).map(|()| true),
            Version::Emptied => Ok(false),
        }
    }
}

impl Sweep<'_> {
    /// Also removes what is neither a change nor state, such as a copy of a file that the job only
    /// opened for writing. That would hide the user's later edits.
    pub fn run(&self) -> io::Result<Vec<Change>> {
        let mut changes = Vec::new();
        let top = &self.layer.top;
        self.directory(top, self.roles.of_top(top), &mut changes)?;
        Ok(changes)
    }

    fn directory(&self, path: &Path, role: Role, changes: &mut Vec<Change>) -> io::Result<()> {
        if role == Role::State && !self.roles.has_settings_in(path) {
            return Ok(());
        }
        let own = self.layer.version_of(path);
        unlock(&own)?;
        for entry in fs::read_dir(own)?.collect::<io::Result<Vec<_>>>()? {
            let path = path.join(entry.file_name());
            if !self.layer.has_as_placed(&path) {
                self.entry(path, &entry.metadata()?, role, changes)?;
            }
        }
        Ok(())
    }

    fn entry(
        &self,
        path: PathBuf,
        jobs: &Metadata,
        above: Role,
        changes: &mut Vec<Change>,
    ) -> io::Result<()> {
        let own = self.layer.version_of(&path);
        let users = path.symlink_metadata().ok();
        let is_whiteout = jobs.file_type().is_char_device();
        let removed = users.as_ref().filter(|_| is_whiteout);
        let jobs_shape = shape(removed.unwrap_or(jobs));
        let role = self
            .roles
            .of(&path, above, jobs_shape, users.as_ref().map(shape));

        let version = match &users {
            _ if role == Role::Passing => return remove(&own),
            Some(users) if jobs.is_dir() && users.is_dir() => {
                unlock(&own)?;
                // The kernel also marks a directory that the job made before the user did.
                let is_older = !users.created().is_ok_and(|made| made >= self.started);
                let was_emptied = clear_opaque(&own) && is_older && role != Role::State;
                self.directory(&path, role, changes)?;
                // Ignore an error: it is not empty.
                let _ = fs::remove_dir(own);
                if !was_emptied {
                    return Ok(());
                }
                Version::Emptied
            }
            None if jobs.is_dir() && role != Role::Settings => {
                return self.directory(&path, role, changes);
            }
            None if jobs.is_dir() && self.roles.has_passing_in(&path) => {
                self.directory(&path, role, changes)?;
                // Ignore an error: it has a change, and the next sweep finds it empty.
                let _ = fs::remove_dir(own);
                return Ok(());
            }
            Some(_) if is_whiteout && role != Role::State => Version::Whiteout(own),
            _ if !jobs.is_dir() && !jobs.is_file() && !jobs.is_symlink() => return remove(&own),
            _ if role == Role::State => return Ok(()),
            None if jobs.is_dir() && !has_file(&own) => return remove(&own),
            Some(users) if self.is_unchanged(&path, jobs, users) => return remove(&own),
            _ => Version::Own(own),
        };
        changes.push(Change { path, version });
        Ok(())
    }

    fn is_unchanged(&self, path: &Path, jobs: &Metadata, users: &Metadata) -> bool {
        let own = self.layer.version_of(path);
        let has_same_content = || {
            let real = Tree::real()?;
            real.content(path)?.equals(real.content(&own)?)
        };
        if let Some(text) = self.texts.get(path) {
            has_bytes(&own, text.as_bytes())
        } else if jobs.mode() != users.mode() {
            false
        } else if jobs.is_symlink() {
            fs::read_link(&own).ok() == fs::read_link(path).ok()
        } else {
            has_same_content().unwrap_or(false)
        }
    }
}

/// Lets the user's directory show through the job's again. Returns whether it did not.
pub fn clear_opaque(directory: &Path) -> bool {
    rustix::fs::lremovexattr(directory, OPAQUE).is_ok()
}

pub(super) fn has_bytes(file: &Path, bytes: &[u8]) -> bool {
    let read = Directory::around(file).and_then(|(directory, name)| directory.read(name));
    read.is_ok_and(|found| found == bytes)
}

fn has_file(directory: &Path) -> bool {
    let mut found = false;
    let mut walk = Walk::new(directory, MAX_EMPTY);
    walk.each(|_, entry| found |= entry.kind.is_file() || entry.kind.is_symlink());
    found || walk.incomplete || !walk.locked.is_empty()
}

fn shape(file: &Metadata) -> Shape {
    if file.is_dir() {
        Shape::Directory
    } else {
        Shape::Other
    }
}

fn remove(own: &Path) -> io::Result<()> {
    let (directory, name) = Directory::around(own)?;
    directory.remove(name)
}
