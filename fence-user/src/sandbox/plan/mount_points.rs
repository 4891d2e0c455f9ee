//! The files and directories that a run must make, since only what exists can be mounted on.
//!
//! The planner makes none of them. It lists them here, and from then on takes them to exist.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use fence_core::printable::shown;
use rustix::fs::{Access, AtFlags, CWD, accessat};
use rustix::io::Errno;

use crate::os::resolved_path::ResolvedPath;

#[derive(Clone, Debug, Default)]
pub struct MountPoints {
    to_make: Vec<MountPoint>,
    /// The directories among them, and the missing directories above those.
    directories: BTreeSet<PathBuf>,
    files: BTreeSet<PathBuf>,
}

#[derive(Clone, Debug)]
pub struct MountPoint {
    /// Has no symlink in it.
    pub path: PathBuf,
    pub purpose: MadeFor,
}

/// What a mount point is for, which decides what happens if it cannot be made.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MadeFor {
    /// A directory of fence's own, in which the job must not put a policy.
    OwnDirectory,
    /// A file that a GitHub runner names in a variable. All others are directories.
    StepFile,
    /// The path of a `write` rule.
    WriteRule,
    /// An agent's directory, which the job gets its own version of.
    AgentState,
    /// A package cache, a directory that each run has empty, or the store of the job's versions.
    Optional,
}

impl MountPoints {
    /// Lists the directory at the real `path`, unless it is there already. Fails with the error that
    /// making it would give, as far as that can be foreseen.
    pub fn add_directory(&mut self, path: &Path, purpose: MadeFor) -> io::Result<()> {
        let mut missing = Vec::new();
        for above in path.ancestors() {
            if self.directories.contains(above) {
                break;
            }
            if above.is_dir() {
                if !missing.is_empty() {
                    check_can_add_to(above)?;
                }
                break;
            }
            if above.symlink_metadata().is_ok() || self.files.contains(above) {
                return Err(Errno::EXIST.into());
            }
            if above.file_name().is_none() {
                return Err(io::ErrorKind::InvalidInput.into());
            }
            missing.push(above.to_owned());
        }
        if !missing.is_empty() {
            self.directories.extend(missing);
            let path = path.to_owned();
            self.to_make.push(MountPoint { path, purpose });
        }
        Ok(())
    }

    /// Lists the file at the real `path`, if it is missing and its directory would take it.
    pub fn add_step_file(&mut self, path: &Path) {
        let can_be_made = path.symlink_metadata().is_err()
            && !self.will_be_made(path)
            && path
                .parent()
                .is_some_and(|parent| parent.is_dir() && check_can_add_to(parent).is_ok());
        if can_be_made {
            self.files.insert(path.into());
            self.to_make.push(MountPoint {
                path: path.into(),
                purpose: MadeFor::StepFile,
            });
        }
    }

    /// In the order in which they were listed.
    pub fn to_make(&self) -> &[MountPoint] {
        &self.to_make
    }

    /// Every directory that will be new, with those that are only on the way to another.
    pub fn new_directories(&self) -> &BTreeSet<PathBuf> {
        &self.directories
    }

    /// The names of the new directories directly in `directory`.
    pub fn new_directories_in(&self, directory: &Path) -> Vec<OsString> {
        let inside = self
            .directories
            .iter()
            .filter(|new| new.parent() == Some(directory));
        inside
            .filter_map(|new| new.file_name().map(OsString::from))
            .collect()
    }

    /// Like [`ResolvedPath::of`], once everything has been made.
    pub fn resolve(&self, path: &Path) -> ResolvedPath {
        let mut resolved = ResolvedPath::of(path);
        if !resolved.exists {
            let new = resolved
                .end
                .ancestors()
                .filter(|above| self.directories.contains(*above));
            resolved.directories.extend(new.map(PathBuf::from));
            resolved.exists = self.will_be_made(&resolved.end);
        }
        resolved
    }

    pub fn will_be_made(&self, real: &Path) -> bool {
        self.directories.contains(real) || self.files.contains(real)
    }

    pub fn will_exist(&self, real: &Path) -> bool {
        self.will_be_made(real) || real.exists()
    }

    pub fn will_be_directory(&self, real: &Path) -> bool {
        self.directories.contains(real) || real.is_dir()
    }

    pub fn will_be_file(&self, real: &Path) -> bool {
        self.files.contains(real) || real.is_file()
    }
}

/// The notice for a [`MadeFor::WriteRule`] that has failed.
pub fn cannot_make_write_path(path: &Path, error: &io::Error) -> String {
    format!(
        "cannot make {}, so the command cannot write there: {error}",
        shown(path)
    )
}

fn check_can_add_to(directory: &Path) -> io::Result<()> {
    let needed = Access::WRITE_OK | Access::EXEC_OK;
    Ok(accessat(CWD, directory, needed, AtFlags::EACCESS)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listed_directory_counts_as_there_with_those_above_it_and_is_not_made() {
        let temporary = tempfile::tempdir().unwrap();
        let root = temporary.path().canonicalize().unwrap();
        std::os::unix::fs::symlink("a", root.join("link")).unwrap();
        let mut points = MountPoints::default();
        for path in ["a/b", "a", ""] {
            let listed = points.add_directory(&root.join(path), MadeFor::Optional);
            listed.unwrap();
        }

        assert_eq!(points.to_make().len(), 1);
        let resolved = points.resolve(&root.join("link/b"));
        assert!(resolved.exists && resolved.directories.contains(&root.join("a")));
        assert!(!points.resolve(&root.join("link/c")).exists);
        assert_eq!(points.new_directories_in(&root), ["a"]);
        assert!(!root.join("a").exists());
    }

    #[test]
    fn a_directory_that_could_not_be_made_is_not_listed() {
        let root = tempfile::tempdir().unwrap();
        std::fs::write(root.path().join("file"), "").unwrap();
        let mut points = MountPoints::default();
        for path in ["file", "file/below", "missing/../beside"] {
            let path = root.path().join(path);
            let foreseen = points.add_directory(&path, MadeFor::Optional).unwrap_err();
            let real = crate::os::owner::create_dir_all(&path).unwrap_err();
            assert_eq!(foreseen.kind(), real.kind(), "{}", path.display());
        }
        assert!(points.to_make().is_empty() && points.new_directories().is_empty());
    }
}
