//! Refuses to prune a worktree that is only out of the job's sight. git would take it for deleted, and drop
//! its index, its HEAD and its reflog.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use fence_core::printable::shown;
use fence_wire::jail::git_check::Unseen;

use super::command_line::CommandLine;
use super::repository::Repository;

/// Returns why the command must not run.
pub fn check(line: &CommandLine, git: &Repository, unseen: &[Unseen]) -> Result<(), String> {
    let doomed = doomed_by(line, git);
    if doomed.is_empty() {
        return Ok(());
    }
    let directories = git.path_of("worktrees").into_iter().flat_map(fs::read_dir);
    for directory in directories.flatten().flatten() {
        if let Some(tree) = tree_if_unseen(&directory.path(), unseen)
            && doomed.contains(&tree)
        {
            return Err(format!(
                "git worktree did not run, since it would drop the worktree at {}, which the job cannot see. Run it outside the fence",
                shown(&tree)
            ));
        }
    }
    Ok(())
}

/// The missing worktrees that the command would drop.
fn doomed_by(line: &CommandLine, git: &Repository) -> Vec<PathBuf> {
    let arguments = line.arguments("--expire");
    if line.name != "worktree" || arguments.has("-n --dry-run") {
        return Vec::new();
    }
    match arguments.paths_from(0)[..] {
        [verb] if verb == "prune" => {
            let age = arguments.value("--expire").unwrap_or("now".as_ref());
            prunable(git, age)
        }
        [verb, name] if verb == "remove" => {
            let mut trees = prunable(git, "now".as_ref());
            trees.retain(|tree| tree.file_name() == Path::new(name).file_name());
            trees
        }
        _ => Vec::new(),
    }
}

fn prunable(git: &Repository, age: &OsStr) -> Vec<PathBuf> {
    let listing = git.ask("worktree list --porcelain -z --expire", &[age]);
    let mut trees = Vec::new();
    let mut current = None;
    for row in listing.unwrap_or_default().split(|byte| *byte == 0) {
        if let Some(tree) = row.strip_prefix(b"worktree ") {
            current = Some(PathBuf::from(OsStr::from_bytes(tree)));
        } else if row.starts_with(b"prunable") {
            trees.extend(current.take());
        }
    }
    trees
}

/// The worktree whose git directory is `git_dir`, if the user may have it although the job does not.
fn tree_if_unseen(git_dir: &Path, unseen: &[Unseen]) -> Option<PathBuf> {
    let pointer = git_dir.join("gitdir");
    let written = pointer.metadata().and_then(|it| it.modified()).ok()?;
    let dot_git = git_dir.join(OsStr::from_bytes(fs::read(pointer).ok()?.trim_ascii_end()));
    let nearest = dot_git.ancestors().find(|it| it.exists())?;
    let real = nearest.canonicalize().ok()?;
    let is_unseen = |it: &Unseen| real == it.directory && written >= it.since;
    let tree = real
        .join(dot_git.strip_prefix(nearest).ok()?)
        .parent()?
        .into();
    unseen.iter().any(is_unseen).then_some(tree)
}
