//! What the job must not find in its copy.

use std::path::{Path, PathBuf};

/// Returns the content of a file without the credentials that the job does not get.
type Scrub<'a> = &'a dyn Fn(&Path, &[u8]) -> Vec<u8>;

/// All paths are real ones.
pub struct Screen<'a> {
    /// The files and directories of the project for which the copy has a substitute.
    pub hidden: &'a [PathBuf],
    /// Whether the job may not read a path, which need not be in the project.
    pub is_hidden: &'a dyn Fn(&Path) -> bool,
    pub config: Scrub<'a>,
    pub log: Scrub<'a>,
}
