//! Finds the git repositories in a directory, also deep in one that git ignores.

use std::path::{Path, PathBuf};

use fence_core::policy::Context;

use super::tree::{self, IndexStore, Links};

/// The directories below `root` that have a `.git`. Keeps the index of `root` for the next search.
pub fn below(root: &Path, context: &Context) -> Vec<PathBuf> {
    let state = context.state_dir();
    let store = state.map(|state| IndexStore::new(&state, root, Links::Ignored));
    let saved = store.as_ref().map(IndexStore::load).unwrap_or_default();
    let mut scan = saved.refresh(root, Links::Ignored);
    if let Some(store) = store {
        store.save(&mut scan);
    }
    let with_git = scan.index.marked().filter(|(_, marks)| marks.has_dot_git());
    let trees = with_git.map(|(inside, _)| tree::joined(root, inside));
    trees.filter(|tree| tree != root).collect()
}
