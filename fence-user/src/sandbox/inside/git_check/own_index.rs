//! Chooses the index that a git command works on.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use bstr::ByteSlice;
use fence_sys::mount_table;
use fence_wire::jail::git_check::Hidden;

use super::command_line::CommandLine;
use super::repository::{INDEX_VARIABLE, IndexFile, Repository};
use crate::git_index::PrivateIndex;

/// The commands that compare the index with the working tree. An alias or a script starts one of these anew.
#[rustfmt::skip]
const COMPARING: &[&str] = &[
    "add", "am", "apply", "checkout", "checkout-index", "cherry-pick", "clean", "commit", "describe", "diff",
    "diff-files", "diff-index", "grep", "ls-files", "merge", "mv", "pull", "read-tree", "rebase", "reset",
    "restore", "revert", "rm", "stage", "stash", "status", "switch", "update-index",
];
/// The commands that make another repository, or can outlive the command that started them.
const INDEPENDENT: [&str; 4] = ["clone", "gc", "init", "maintenance"];

/// Sets `git.index`. Returns the private index, if this command needs a new one.
pub fn choose(
    line: &CommandLine,
    git: &mut Repository,
    hidden: &Hidden,
) -> Result<Option<PrivateIndex>> {
    let mut given = std::env::var_os(INDEX_VARIABLE).map(PathBuf::from);
    let compares = COMPARING.contains(&line.name);
    let inherited = given.clone().filter(|file| PrivateIndex::holds(file));
    if hidden.paths.is_empty() || !compares && inherited.is_none() {
        return Ok(None);
    }
    let place = Place::of(git);
    if let Some(file) = inherited {
        // A hook or a submodule's command may be for another repository.
        let git_dir = place.as_ref().map(|place| place.git_dir.clone());
        if git_dir.is_none()
            || PrivateIndex::repository_of(&file) != git_dir
            || INDEPENDENT.contains(&line.name)
        {
            git.index = IndexFile::Unset;
            given = None;
        }
    }
    let Some(Place { git_dir, top }) = place.filter(|_| compares) else {
        return Ok(None);
    };
    let mut renamed = substitutes_in(&top)?;
    renamed.retain(|path| !hidden.contains(path));
    let mut hidden = hidden.clone();
    hidden.paths.extend(renamed.iter().map(Into::into));
    if !hidden.has_any_in(&top) {
        return Ok(None);
    }
    let is_hidden = |path: &[u8]| hidden.contains(&top.join(OsStr::from_bytes(path)));
    // git takes a relative path from the top of the working tree.
    let given = given.map(|file| top.join(file));
    if let Some(file) = given.filter(|file| !is_same(file, &git_dir.join("index"))) {
        // `git reset` and `git read-tree` can drop the marks.
        PrivateIndex::mark_in(&file, &git_dir, is_hidden)?;
        return Ok(None);
    }
    let unignored = renamed.iter().flat_map(|path| path.strip_prefix(&top));
    let unignored = unignored.map(|path| path.as_os_str().as_bytes().into());
    let private = PrivateIndex::make(&git_dir, is_hidden, unignored.collect())?;
    if let Some(private) = &private {
        git.index = IndexFile::At(private.file());
    }
    Ok(private)
}

/// Where the empty substitutes are now. One goes along when the user renames its file, or a directory
/// above that.
fn substitutes_in(top: &Path) -> Result<Vec<PathBuf>> {
    let device = |path: &Path| path.symlink_metadata().map(|it| it.dev()).ok();
    let mut mounts = mount_table::read()?;
    mounts.retain(|mount| {
        mount.filesystem == "tmpfs"
            && mount.at.starts_with(top)
            && device(&mount.at) != device(top)
            && mount_table::is_read_only(&mount.at)
    });
    Ok(mounts.into_iter().map(|mount| mount.at).collect())
}

struct Place {
    git_dir: PathBuf,
    top: PathBuf,
}

impl Place {
    fn of(git: &Repository) -> Option<Self> {
        let both = git.line("rev-parse --absolute-git-dir --show-toplevel", &[])?;
        let (git_dir, top) = both.as_bytes().split_once_str("\n/")?;
        Some(Self {
            git_dir: OsStr::from_bytes(git_dir).into(),
            top: Path::new("/").join(OsStr::from_bytes(top)),
        })
    }
}

fn is_same(one: &Path, other: &Path) -> bool {
    one == other || one.canonicalize().is_ok_and(|real| real == other)
}
