//! Finds the held files whose version the job has given to git, by a commit, a switch or a clone. Until
//! the user applies one, their next `git commit -a` would take it back.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use gix_hash::{Kind, ObjectId};

use super::ledger::Ledger;
use crate::git;
use crate::held::{self, Entry, Held, Tree};
use crate::os::directory::MAX_FILE;

/// The paths at which the index differs from the user's file, and so does the job's version.
pub fn out_of_step(held: &Held, ledger: &Ledger) -> Vec<PathBuf> {
    if ledger.users.is_empty() && ledger.taken.is_empty() {
        return Vec::new();
    }
    let (Ok(base), Ok(users)) = (held.base(), Tree::real()) else {
        return Vec::new();
    };
    let mut by_tree = BTreeMap::<&Path, BTreeSet<&Path>>::new();
    for path in ledger.users.keys().chain(&ledger.taken) {
        if base.get(path).is_some()
            && !held::is_untouched(&base, held.files(), path).unwrap_or(false)
            && let Some(tree) = git::tree_of(path)
        {
            by_tree.entry(tree).or_default().insert(path);
        }
    }
    let mut paths = Vec::new();
    for (tree, changed) in by_tree {
        let Some(index) = read_index(tree) else {
            continue;
        };
        for entry in index.entries() {
            let path = tree.join(OsStr::from_bytes(entry.path(&index)));
            let id_in = |tree| object_id(tree, &path, entry.id.kind());
            if path.ancestors().any(|above| changed.contains(above))
                && !base.is_same_in(held.files(), &path).unwrap_or(false)
                && id_in(&users) != Some(entry.id)
                && (id_in(held.files()) == Some(entry.id) || id_in(&users).is_none())
            {
                paths.push(path);
            }
        }
    }
    paths
}

fn read_index(tree: &Path) -> Option<gix_index::File> {
    let path = git::git_dir(tree)?.join("index");
    path.symlink_metadata().ok().filter(|it| it.is_file())?;
    git::read_index(&path).ok()
}

fn object_id(tree: &Tree, path: &Path, kind: Kind) -> Option<ObjectId> {
    let bytes = match tree.entry(path).ok()? {
        Entry::Symlink { target } => target.as_os_str().as_bytes().into(),
        _ => tree.content(path).ok()?.bytes(MAX_FILE).ok()?,
    };
    git::blob_id(&bytes, kind)
}
