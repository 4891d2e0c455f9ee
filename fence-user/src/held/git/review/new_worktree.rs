//! Registers a linked worktree that the job added in the project, once the user has applied its `.git`
//! file. That file would otherwise point at nothing.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use fence_core::printable::shown;

use super::users::Users;
use crate::git;
use crate::held::git::refs::{Head, Refs};
use crate::held::git::repository::{Repository, has_head, normalized};
use crate::held::git::state::{HEAD, write_file};
use crate::held::store::Held;
use crate::held::tree::Tree;

const LONGEST_PATH: u64 = 4096;

/// Returns a line for each.
pub fn register(held: &Held, repository: &Repository) -> Result<Vec<String>> {
    let real = Tree::real()?;
    let common = &repository.record.common;
    let mut lines = Vec::new();
    let Ok(state) = &repository.job else {
        return Ok(lines);
    };
    for worktree in state.worktrees() {
        let git_dir = common.join(&worktree);
        if !has_head(&real, &git_dir)
            && let Some(tree) = applied_tree(held, &real, &git_dir)
            && let Some(head) = Refs::parse(state).and_then(|mut it| it.heads.remove(&worktree))
            && add(
                &Users::read(held, &repository.record)?,
                &worktree,
                &tree,
                &head,
            )?
        {
            lines.push(format!("{} is a new worktree", shown(&tree)));
        }
    }
    Ok(lines)
}

/// The user's directory that points at `git_dir`, as the job's `git_dir` does at it.
fn applied_tree(held: &Held, real: &Tree, git_dir: &Path) -> Option<PathBuf> {
    let content = held.files().content(&git_dir.join("gitdir")).ok()?;
    let text = content.bytes(LONGEST_PATH).ok()?;
    let dot_git = normalized(&git_dir.join(OsStr::from_bytes(text.trim_ascii_end())));
    let tree = dot_git.parent()?;
    let is_applied = tree.starts_with(&held.about.project)
        && real.content(&tree.join(".git")).is_ok()
        && git::git_dir(tree)? == git_dir;
    is_applied.then(|| tree.into())
}

/// Returns false if the user does not have its commit yet.
fn add(users: &Users, worktree: &Path, tree: &Path, head: &Head) -> Result<bool> {
    let Some(commit) = users.git.existing(head.commit.iter())?.pop() else {
        return Ok(false);
    };
    let is_free = users.refs.heads.values().all(|it| it.branch != head.branch);
    let branch = head.branch.as_ref();
    let target = match branch.filter(|it| is_free && users.refs.named.get(it) == Some(&commit)) {
        Some(branch) => [b"ref: ", branch.as_bytes()].concat(),
        None => commit.as_str().into(),
    };
    let real = Tree::real()?;
    let git_dir = users.git.in_worktree(worktree).git_dir;
    let write_line =
        |name: &str, line: &[u8]| write_file(&real, &git_dir.join(name), &[line, b"\n"].concat());
    write_line("commondir", b"../..")?;
    write_line("gitdir", tree.join(".git").as_os_str().as_bytes())?;
    let call = users
        .git
        .call("read-tree --no-sparse-checkout")
        .arg(commit.as_str());
    call.env("GIT_INDEX_FILE", git_dir.join("index")).run()?;
    // Last, since a worktree with a HEAD counts as done.
    write_line(HEAD, &target)?;
    Ok(true)
}
