//! What the supervisor tells the git check, which runs in the jail in place of git.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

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
    /// The git directories that were there at the start. A new path on the protected list would be moved
    /// out of their working trees when the run ends.
    pub git_dirs: Vec<OsString>,
    /// The names on that list.
    pub listed: Vec<String>,
    /// The paths that the policy takes off it.
    pub exempt: Vec<OsString>,
    /// The hidden files that must stay marked in their index.
    pub marked: Vec<OsString>,
    /// The directories of which the job has its own version.
    pub private: Vec<OsString>,
}

impl Rules {
    pub const FILE: &str = "/run/fence/git/rules.json";
}

/// Where the jail has the real program that the check stands in for at `program`.
pub fn real_program(program: &Path) -> PathBuf {
    Path::new("/run/fence/git").join(program.strip_prefix("/").unwrap_or(program))
}
