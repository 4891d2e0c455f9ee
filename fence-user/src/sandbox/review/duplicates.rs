//! Recognises the job's unchanged copies of the user's own protected files, as a new worktree has them.

use std::fs;
use std::path::{Path, PathBuf};

use super::ledger::Ledger;
use crate::git;
use crate::held::Tree;
use crate::os::resolved_path::ResolvedPath;
use crate::sandbox::search::protected_paths::{INSIDE_BUDGET, Kind};
use crate::sandbox::search::walk::Walk;

/// How many symlinks deep two trees are compared.
const MAX_DEPTH: usize = 4;

/// The user's protected paths of which `path` may be a copy: those in the same place in the project,
/// and in the repository's main working tree.
pub fn originals(path: &Path, kind: &Kind, ledger: &Ledger) -> Vec<PathBuf> {
    let mut originals = Vec::new();
    if let (Kind::Listed(name), Some(project)) = (kind, &ledger.project) {
        originals.push(project.join(name));
    }
    if let Some(tree) = git::tree_of(path)
        && let Ok(inside) = path.strip_prefix(tree)
    {
        let common = git::git_dir(tree).map(|git_dir| git::common_dir(&git_dir));
        let main = common.as_deref().and_then(Path::parent);
        let trees = ledger.project.as_deref().into_iter().chain(main);
        originals.extend(trees.map(|tree| tree.join(inside)));
    }
    originals.retain(|original| original != path && ledger.protection_of(original).is_some());
    originals
}

/// Whether the file or symlink `new` gives nothing that `old` does not.
pub fn is_copy(new: &Path, old: &Path) -> bool {
    is_same(new, old, MAX_DEPTH)
}

fn is_same(new: &Path, old: &Path, depth: usize) -> bool {
    let (Ok(file), Ok(original)) = (new.symlink_metadata(), old.symlink_metadata()) else {
        return false;
    };
    if file.is_symlink() {
        let (new_end, old_end) = (ResolvedPath::of(new).end, ResolvedPath::of(old).end);
        return fs::read_link(new).ok() == fs::read_link(old).ok()
            && (new_end == old_end || depth > 0 && is_same_tree(&new_end, &old_end, depth - 1));
    }
    if file.is_dir() {
        return original.is_dir();
    }
    let equals = |tree: Tree| tree.content(new)?.equals(tree.content(old)?);
    Tree::real().and_then(equals).unwrap_or(false)
}

fn is_same_tree(new: &Path, old: &Path, depth: usize) -> bool {
    let mut same = is_same(new, old, depth);
    let mut walk = Walk::new(new, INSIDE_BUDGET);
    walk.each(|directory, entry| {
        let path = directory.join(&entry.name);
        let inside = path.strip_prefix(new);
        same = same && inside.is_ok_and(|inside| is_same(&path, &old.join(inside), depth));
    });
    same && !walk.incomplete && walk.locked.is_empty()
}
