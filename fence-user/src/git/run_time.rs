//! The files that fence keeps in a git directory while a job can write to it.

use std::path::Path;

use super::layout::read;

/// Holds the real configuration.
pub const GUARD_DIRECTORY: &str = "fence";
/// The text of the symlink that takes the place of `config`.
pub const RELOCATED_CONFIG: &str = "fence/config";
/// How the name of a directory starts that holds the index of one git command of the job's.
pub const PRIVATE_INDEX: &str = "fence-index-";

/// A file that changes nothing for git. It is there to be mounted on, so that the job cannot make it.
#[derive(Clone, Copy)]
pub struct Placeholder {
    /// Relative to the git directory.
    pub name: &'static str,
    pub text: &'static str,
}

const COMMENT: &str = "# fence removes this file when its last run here ends.\n";

impl Placeholder {
    /// libgit2 takes a path as relative only if it starts with `./` or `../`.
    pub const COMMON_DIR: Self = Self {
        name: "commondir",
        text: "./\n",
    };
    pub const WORKTREE_CONFIG: Self = Self {
        name: "config.worktree",
        text: COMMENT,
    };
    pub const ATTRIBUTES: Self = Self {
        name: "info/attributes",
        text: COMMENT,
    };
    pub const ALL: [Self; 3] = [Self::COMMON_DIR, Self::WORKTREE_CONFIG, Self::ATTRIBUTES];

    /// Whether `path` is this placeholder.
    pub fn is_at(self, path: &Path) -> bool {
        path.ends_with(self.name)
            && !path.is_symlink()
            && read(path).is_some_and(|text| text == self.text.as_bytes())
    }
}

/// Whether `path`, in a git directory, is fence's: neither the user's nor a job's.
pub fn is_run_time_file(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    let is_own_directory =
        name == GUARD_DIRECTORY.as_bytes() || name.starts_with(PRIVATE_INDEX.as_bytes());
    is_own_directory && path.with_file_name("HEAD").is_file()
        || Placeholder::ALL.iter().any(|it| it.is_at(path))
}

/// Whether `config` is the symlink that a run put in a git directory.
pub fn is_relocated(config: &Path) -> bool {
    std::fs::read_link(config).is_ok_and(|target| target == Path::new(RELOCATED_CONFIG))
}
