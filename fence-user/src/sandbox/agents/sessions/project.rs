//! Which working directories count as this project's.

use std::fs;
use std::path::{Path, PathBuf};

use fence_core::policy::Context;
use serde::Deserialize;

use crate::os::resolved_path::ResolvedPath;

/// How much of a file may come before the working directory that it names.
pub const MAX_HEAD: u64 = 4 << 20;

/// The part of a session's record that says where it ran.
#[derive(Deserialize)]
pub struct WorkingDirectory {
    pub cwd: Option<PathBuf>,
}

#[derive(Clone)]
pub struct Project {
    /// `None` in the home or above it, where the directories below are other projects.
    root: Option<PathBuf>,
    /// The job's working directory, and each above it up to the root.
    pub current: Vec<PathBuf>,
    /// The repository's main checkout, if the project is a linked worktree.
    pub main_checkout: Option<PathBuf>,
}

impl Project {
    pub fn at(root: &Path, context: &Context) -> Self {
        let home = context.home.as_deref().map(ResolvedPath::of);
        if home.is_some_and(|home| home.end.starts_with(root)) {
            return Self {
                root: None,
                current: vec![context.cwd.clone()],
                main_checkout: None,
            };
        }
        let inside = context
            .cwd
            .ancestors()
            .take_while(|above| above.starts_with(root));
        Self {
            root: Some(root.into()),
            current: inside.map(PathBuf::from).collect(),
            main_checkout: main_checkout(root),
        }
    }

    /// The outermost of its directories.
    pub fn top(&self) -> &Path {
        let top = self.root.as_ref().or(self.current.first());
        top.map_or(Path::new("/"), PathBuf::as_path)
    }

    pub fn contains(&self, directory: &Path) -> bool {
        let is_inside = |path: &Path| match &self.root {
            Some(root) => path.starts_with(root),
            None => path == self.top(),
        };
        // Neither `..` nor a symlink may lead out again.
        is_inside(directory)
            && directory.iter().all(|part| part != "..")
            && is_inside(&ResolvedPath::of(directory).end)
    }
}

/// A job could have written the `.git` file, so the repository must name this worktree in turn.
fn main_checkout(worktree: &Path) -> Option<PathBuf> {
    let named_in = |file: &Path, prefix: &str| {
        if !file.is_file() {
            return None;
        }
        let text = fs::read_to_string(file).ok()?;
        let path = text.strip_prefix(prefix)?.trim_end_matches('\n');
        file.parent()?.join(path).canonicalize().ok()
    };
    let link = worktree.join(".git");
    let own_directory = named_in(&link, "gitdir: ")?;
    let worktrees = own_directory.parent()?;
    let is_named_back = named_in(&own_directory.join("gitdir"), "")? == link;
    if !is_named_back || !worktrees.ends_with(".git/worktrees") {
        return None;
    }
    Some(worktrees.parent()?.parent()?.into())
}
