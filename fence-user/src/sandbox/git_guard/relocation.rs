//! `.git/fence`, where a repository's configuration is for as long as a job can write to the repository.
//!
//! git replaces `config` by a rename, which would remove a read-only mount from it. So the file moves to
//! `.git/fence/config`, and `.git/config` is a symlink that git follows. In the jail, `.git/fence` is
//! another directory, with the job's own copy.
//!
//! Each run holds a shared lock on the directory, and the last one to end puts everything back. At every
//! step in between, `.git/config` leads to the user's settings.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::RawFd;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, Mode, OFlags, RenameFlags, openat, renameat_with};

use crate::git::{GUARD_DIRECTORY, Placeholder, RELOCATED_CONFIG, is_relocated};
use crate::os::directory::{Directory, copy_mode};
use crate::os::git_lock::Lock;

pub const CONFIG: &str = "config";
/// Where the symlink is made, and where the file is that it has just replaced.
pub const REPLACED: &str = "replaced-config";

pub struct Relocation {
    git_dir: PathBuf,
    /// `.git/fence`, locked.
    pub directory: Directory,
}

impl Relocation {
    pub fn enter(git_dir: &Path) -> io::Result<Self> {
        let outer = Directory::open(git_dir)?;
        let directory = loop {
            let directory = outer.subdirectory(GUARD_DIRECTORY)?;
            directory.file().lock_shared()?;
            // The last run may have removed it meanwhile.
            if directory.file().metadata()?.nlink() > 0 {
                break directory;
            }
        };
        // Whoever could read the configuration must still be able to.
        let mode = outer.file().metadata()?.permissions();
        let _ = directory.file().set_permissions(mode);
        Ok(Self {
            git_dir: git_dir.into(),
            directory,
        })
    }

    pub fn descriptor(&self) -> RawFd {
        self.directory.descriptor()
    }

    /// Moves `config` here, and leaves a symlink.
    pub fn relocate(&self) -> io::Result<()> {
        self.move_config(|outer| {
            self.directory.remove(CONFIG)?;
            fs::hard_link(outer.join(CONFIG), self.directory.join(CONFIG))
        })
    }

    /// The same after something has put a file in place of the symlink, as `sed -i` does. The job may have
    /// that file open, so it is copied. `before_link` is called once the copy is here.
    pub fn relocate_again(&self, before_link: impl FnOnce()) -> io::Result<()> {
        self.move_config(|outer| {
            self.copy_in(outer, CONFIG)?;
            before_link();
            Ok(())
        })
    }

    fn move_config(&self, bring: impl FnOnce(&Directory) -> io::Result<()>) -> io::Result<()> {
        let outer = self.outer()?;
        let is_in_place = || is_file(&outer.join(CONFIG));
        if !is_in_place() {
            return Ok(());
        }
        // A lock that a killed git has left is the user's to remove, and no reason to stop.
        let _outer_lock = Lock::take(&outer, CONFIG);
        let _lock = Lock::seize(&self.directory, CONFIG)?;
        if !is_in_place() {
            return Ok(());
        }
        bring(&outer)?;
        let link = self.directory.join(REPLACED);
        self.directory.remove(REPLACED)?;
        symlink(RELOCATED_CONFIG, &link)?;
        // An editor takes no lock. The exchange shows whether one has saved the file meanwhile.
        if renameat_with(CWD, &link, CWD, outer.join(CONFIG), RenameFlags::EXCHANGE).is_err() {
            return fs::rename(link, outer.join(CONFIG));
        }
        if self.directory.read(REPLACED)? != self.directory.read(CONFIG)? {
            self.copy_in(&self.directory, REPLACED)?;
        }
        self.directory.remove(REPLACED)
    }

    fn copy_in(&self, from: &Directory, name: &str) -> io::Result<()> {
        self.directory.replace(CONFIG, &from.read(name)?)?;
        let copy = File::open(self.directory.join(CONFIG))?;
        copy_mode(&from.join(name), &copy)
    }

    /// Puts the symlink back, whatever has taken its place.
    pub fn restore_link(&self) -> io::Result<()> {
        let outer = self.outer()?;
        if !is_relocated(&outer.join(CONFIG)) {
            outer.remove(CONFIG)?;
            symlink(RELOCATED_CONFIG, outer.join(CONFIG))?;
        }
        Ok(())
    }

    /// Puts everything back, unless another run is here. `last_seen` is the configuration to leave if
    /// somebody has deleted `.git/fence`.
    pub fn leave(self, last_seen: Option<&[u8]>) -> io::Result<()> {
        if self.directory.file().try_lock().is_err() {
            return Ok(());
        }
        let outer = match self.outer() {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
            outer => outer?,
        };
        let config = outer.join(CONFIG);
        if is_relocated(&config) || config.symlink_metadata().is_err() {
            if is_file(&self.directory.join(CONFIG)) {
                let _lock = Lock::seize(&self.directory, CONFIG)?;
                fs::rename(self.directory.join(CONFIG), config)?;
            } else if let Some(text) = last_seen {
                outer.replace(CONFIG, text)?;
            }
        }
        remove_placeholders(&outer)?;
        outer.remove(GUARD_DIRECTORY)
    }

    /// The git directory, which the user may have moved.
    fn outer(&self) -> io::Result<Directory> {
        if self.directory.file().metadata()?.nlink() == 0 {
            return Directory::open(&self.git_dir);
        }
        let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
        Ok(openat(self.directory.file(), "..", flags, Mode::empty())?.into())
    }
}

fn remove_placeholders(outer: &Directory) -> io::Result<()> {
    let worktrees = fs::read_dir(outer.join("worktrees")).into_iter().flatten();
    let mut git_dirs = Vec::from_iter(worktrees.flatten().map(|entry| entry.path()));
    git_dirs.push(outer.join(""));
    for git_dir in git_dirs {
        for placeholder in Placeholder::ALL {
            let path = git_dir.join(placeholder.name);
            if placeholder.is_at(&path) {
                fs::remove_file(path)?;
            }
        }
    }
    Ok(())
}

fn is_file(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|it| it.is_file())
}
