//! Finds the file of a repository's main worktree that corresponds to one in a linked worktree.

use std::path::{Path, PathBuf};

use super::context::Context;
use super::file_system::Open;
use super::project::Project;

/// No path is longer.
const MAX_BYTES: u64 = 4096;

/// `None` unless `file` is in a linked worktree that its repository knows of.
pub(super) fn in_main_worktree(file: &Path, context: &Context) -> Option<PathBuf> {
    let root = Project::around(file.parent()?, context).root;
    let path_in = |file: &Path, prefix: &str| {
        let (_, bytes) = context.files.read(file, Open::Regular, MAX_BYTES).ok()?;
        let named = str::from_utf8(&bytes)
            .ok()?
            .trim_end()
            .strip_prefix(prefix)?;
        context.files.canonicalize(&file.parent()?.join(named)).ok()
    };
    let link = root.join(".git");
    let own_directory = path_in(&link, "gitdir: ")?;
    // Anyone can write a link to a repository, so the repository must link back.
    if path_in(&own_directory.join("gitdir"), "")? != link {
        return None;
    }
    let common = own_directory.parent()?.parent()?;
    if !common.ends_with(".git") {
        return None;
    }
    Some(common.parent()?.join(file.strip_prefix(&root).ok()?))
}
