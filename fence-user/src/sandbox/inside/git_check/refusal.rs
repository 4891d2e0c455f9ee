//! Refuses a command that would stop half-way at a file that cannot be replaced.

use std::path::{Path, PathBuf};

use fence_core::printable::printable;
use fence_wire::jail::git_check::Rules;
use rustix::fs::{
    AtFlags, CWD, Mode, OFlags, StatVfsMountFlags, StatxAttributes, StatxFlags, fstatvfs, open,
    statx,
};

use super::changes::{self, Source};
use super::command_line::CommandLine;
use super::in_place::Rewrite;
use super::repository::{Paths, Repository};
use super::unseen_worktrees;

const MAX_NAMED: usize = 10;

/// Returns the mounted files that must be written for the command, or why it must not run.
pub fn check(line: &CommandLine, git: &Repository, rules: &Rules) -> Result<Vec<Rewrite>, String> {
    unseen_worktrees::check(line, git, &rules.unseen)?;
    let changes = changes::of(line, git).filter(|it| !it.paths.is_empty());
    let top = || {
        git.line("rev-parse --show-toplevel", &[])
            .map(PathBuf::from)
    };
    let Some((changes, top)) = changes.and_then(|it| Some((it, top()?))) else {
        return Ok(Vec::new());
    };
    let mut rewrites = Vec::new();
    let mut refused = Paths::new();
    for path in changes.paths {
        let full = top.join(&path);
        let is_tree_with_hidden =
            full.ends_with(".git") && rules.hidden.has_any_in(&full.with_file_name(""));
        if is_tree_with_hidden || rules.hidden.contains(&full) {
            refused.insert(path);
        } else if is_fixed(&full) {
            let source = changes.source.as_ref();
            match source.and_then(|source| Rewrite::plan(line, git, &top, &path, source)) {
                Some(_) if source == Some(&Source::LaterReset) => {}
                Some(rewrite) => rewrites.push(rewrite),
                None => _ = refused.insert(path),
            }
        }
    }
    if refused.is_empty() {
        return Ok(rewrites);
    }
    Err(format!(
        "git {} did not run, since it would replace what is protected, read-only or hidden in this run: {}. Run it outside the fence, or with --files copy",
        line.name,
        list(&refused)
    ))
}

fn list(paths: &Paths) -> String {
    let mut names = Vec::new();
    for path in paths.iter().take(MAX_NAMED) {
        names.push(printable(&path.to_string_lossy()).to_string());
    }
    if paths.len() > MAX_NAMED {
        names.push(format!("and {} more", paths.len() - MAX_NAMED));
    }
    names.join(", ")
}

/// Whether `path` can be neither replaced nor, if it is missing, created.
fn is_fixed(path: &Path) -> bool {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let nearest = path
        .ancestors()
        .find_map(|above| open(above, flags, Mode::empty()).ok());
    let is_mounted = statx(CWD, path, AtFlags::SYMLINK_NOFOLLOW, StatxFlags::empty())
        .is_ok_and(|file| file.stx_attributes.contains(StatxAttributes::MOUNT_ROOT));
    is_mounted
        || nearest.is_some_and(|file| {
            fstatvfs(file).is_ok_and(|mount| mount.f_flag.contains(StatVfsMountFlags::RDONLY))
        })
}
