//! What the supervisor tells the git check, which runs in the jail in place of git.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

/// The programs that the check is mounted over, where they exist. git starts its own subcommands, such
/// as the merge in `git pull`, through the one in `git-core`.
pub const PROGRAMS: [&str; 6] = [
    "/usr/bin/git",
    "/usr/lib/git-core/git",
    "/usr/libexec/git-core/git",
    "/usr/local/bin/git",
    "/usr/local/lib/git-core/git",
    "/usr/local/libexec/git-core/git",
];

#[derive(Default, Serialize, Deserialize)]
pub struct Rules {
    pub hidden: Hidden,
    /// The git directories whose `config` is a symlink with a mount on it.
    pub guarded: Vec<OsString>,
    pub unseen: Vec<Unseen>,
}

/// A directory in which the user may have names that the job lacks.
#[derive(Serialize, Deserialize)]
pub struct Unseen {
    pub directory: OsString,
    /// The job has all that the user had there before this time.
    pub since: SystemTime,
}

/// The paths in working trees whose content the job does not see: hidden ones, and the directories of
/// which it has its own version.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Hidden {
    pub paths: BTreeSet<OsString>,
    /// What is visible inside one of them.
    pub except: BTreeSet<OsString>,
}

impl Hidden {
    pub fn contains(&self, path: &Path) -> bool {
        for above in path.ancestors().map(Path::as_os_str) {
            if self.paths.contains(above) {
                return true;
            }
            if self.except.contains(above) {
                return false;
            }
        }
        false
    }

    pub fn has_any_in(&self, directory: &Path) -> bool {
        self.paths
            .iter()
            .any(|it| Path::new(it).starts_with(directory))
    }
}

impl Rules {
    pub const FILE: &str = "/run/fence/git/rules.json";
}

/// Where the jail has the real program that the check stands in for at `program`.
pub fn real_program(program: &Path) -> PathBuf {
    Path::new("/run/fence/git").join(program.strip_prefix("/").unwrap_or(program))
}
