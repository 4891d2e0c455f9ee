//! Copies the files of a git directory, except for its objects and those that a [`State`] has.

use std::io::{self, ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::screen::Screen;
use crate::git::{self, GUARD_DIRECTORY};
use crate::held::base::Record;
use crate::held::git::repository::{MODULES, has_head};
use crate::held::git::state::{State, WORKTREES, create_file, is_lock, paths_in};
use crate::held::protected_list::IN_GIT_DIR;
use crate::held::recorder::Recorder;
use crate::held::store::Held;
use crate::held::tree::{Entry, Tree};
use crate::os::directory::{Directory, MAX_FILE};

/// What is pinned instead, and what belongs to a program that is running.
const LEFT_OUT: [&str; 7] = [
    GUARD_DIRECTORY,
    "gc.log",
    "gc.pid",
    "lfs/incomplete",
    "lfs/objects",
    "lfs/tmp",
    "objects",
];
const SETTINGS: [&str; 2] = ["config", "config.worktree"];
const HOOKS: &str = "hooks";

struct Copier<'a> {
    held: &'a Held,
    users: Tree,
    common: &'a Path,
    screen: &'a Screen<'a>,
    /// The files that git reads as its configuration.
    configs: Vec<PathBuf>,
    modules: Vec<PathBuf>,
}

/// Returns the git directories of submodules, which it leaves out.
///
/// Only the settings and the hooks get a base, so that nothing else counts as a changed file.
pub fn copy(
    held: &Held,
    recorder: &mut Recorder,
    common: &Path,
    screen: &Screen,
) -> io::Result<Vec<PathBuf>> {
    // A git directory with another name than `.git` has been copied with the project's files.
    if common.starts_with(&held.about.project) && held.files().entry(common)? != Entry::Absent {
        let (parent, name) = held.files().around(common)?;
        Directory::from(parent).remove(name)?;
        recorder.record(common, Record::Absent);
    }
    recorder.record(common, Record::Excluded);
    held.files().make_directories(common, 0o777)?;

    let mut copier = Copier {
        held,
        users: Tree::real()?,
        common,
        screen,
        configs: git::Config::of_repository(common, None).files,
        modules: Vec::new(),
    };
    let mut ahead = paths_in(&copier.users, common, Path::new(""))?;
    while let Some(path) = ahead.pop() {
        match copier.copy_entry(&path) {
            // The user's git has just removed it, or the job could not read it either.
            Err(error)
                if [ErrorKind::NotFound, ErrorKind::PermissionDenied].contains(&error.kind()) => {}
            inside => ahead.extend(inside?),
        }
    }

    let mut held_paths = Vec::from(SETTINGS.map(PathBuf::from));
    for worktree in paths_in(&copier.users, common, WORKTREES.as_ref())? {
        held_paths.push(worktree.join("config.worktree"));
    }
    for path in held_paths {
        copier.hold_settings(recorder, &common.join(path))?;
    }
    let hooks = common.join(HOOKS);
    recorder.hold(&hooks, screen.is_hidden)?;
    protect(recorder, &hooks);
    Ok(copier.modules)
}

impl Copier<'_> {
    /// Returns what is in a directory.
    fn copy_entry(&mut self, path: &Path) -> io::Result<Vec<PathBuf>> {
        let real = self.common.join(path);
        let own = in_worktree(path);
        let is_among = |names: &[&str]| names.iter().any(|name| own == Path::new(name));
        if is_among(&LEFT_OUT)
            || is_among(&SETTINGS)
            || path == Path::new(HOOKS)
            || is_lock(path)
            || git::is_run_time_file(&real)
            || (self.screen.is_hidden)(&real)
        {
            return Ok(Vec::new());
        }
        let files = self.held.files();
        match self.users.entry(&real)? {
            Entry::Directory { .. } if own.starts_with(MODULES) && self.is_repository(&real) => {
                self.modules.push(real);
            }
            // People keep working trees inside a bare repository.
            Entry::Directory { .. } if self.users.entry(&real.join(".git"))? != Entry::Absent => {}
            Entry::Directory { .. } => {
                files.make_directories(&real, 0o777)?;
                return paths_in(&self.users, self.common, path);
            }
            Entry::File { mode, .. } if !State::covers(path) => self.copy_file(own, &real, mode)?,
            Entry::Symlink { target } => {
                let (parent, name) = files.around(&real)?;
                rustix::fs::symlinkat(&target, parent, name)?;
            }
            _ => {}
        }
        Ok(Vec::new())
    }

    fn copy_file(&self, own: &Path, real: &Path, mode: u32) -> io::Result<()> {
        let content = self.users.content(real)?;
        let is_log =
            own.starts_with("logs") || own.starts_with("lfs/logs") || own.ends_with("FETCH_HEAD");
        let is_config = own.as_os_str().as_bytes().starts_with(b"config")
            || self.configs.iter().any(|it| it == real);
        let mut copy = create_file(self.held.files(), real, mode)?;
        if is_log {
            copy.write_all(&(self.screen.log)(real, &content.bytes(u64::MAX)?))
        } else if is_config {
            copy.write_all(&(self.screen.config)(real, &content.bytes(u64::MAX)?))
        } else {
            content.copy_to(&copy, 0).map(drop)
        }
    }

    /// The job gets a regular file, also where the user has a symlink.
    fn hold_settings(&self, recorder: &mut Recorder, path: &Path) -> io::Result<()> {
        protect(recorder, path);
        let real = path.canonicalize().ok();
        let Some(real) = real.filter(|_| path.ends_with("config") || !git::is_run_time_file(path))
        else {
            recorder.record(path, Record::Absent);
            return Ok(());
        };
        if (self.screen.is_hidden)(path) || (self.screen.is_hidden)(&real) {
            return Ok(());
        }
        let text = self.users.content(&real)?.bytes(MAX_FILE)?;
        recorder.hold_as(path, &(self.screen.config)(path, &text), 0o644)
    }

    fn is_repository(&self, directory: &Path) -> bool {
        has_head(&self.users, directory) && directory.join("objects").is_dir()
    }
}

fn protect(recorder: &mut Recorder, path: &Path) {
    if let Some((_, reason)) = IN_GIT_DIR.iter().find(|(name, _)| path.ends_with(name)) {
        recorder.protect(path, reason);
    }
}

/// `path` without the `worktrees/NAME` that it may start with.
fn in_worktree(path: &Path) -> &Path {
    let mut names = path.iter();
    if path.starts_with(WORKTREES) {
        names.nth(1);
    }
    names.as_path()
}
