//! Finding the project and its policy files.

use std::path::{Path, PathBuf};

use super::context::Context;
use super::source::PolicyText;
use super::statement::Layer;

/// The name of a project's policy.
pub const PROJECT_FILE: &str = "fence.yaml";

/// The enclosing repository, or else the directory itself.
pub struct Project {
    pub root: PathBuf,
    /// The nearest repository, even if that is the home. Only policies in it can be trusted.
    nearest: PathBuf,
    /// The directories that may hold a policy, outermost first.
    searched: Vec<PathBuf>,
}

impl Project {
    /// The project around `directory`.
    ///
    /// The search for policies continues to the outermost repository. If it stopped at the nearest,
    /// a job could escape a parent's deny rules by creating a `.git` in a subdirectory.
    pub fn around(directory: &Path, context: &Context) -> Self {
        let owner = context
            .files
            .metadata(directory)
            .ok()
            .map(|file| file.owner);
        // Another user's `/tmp/.git` must not make all of `/tmp` the workspace.
        let is_root = |dir: &&Path| {
            let git = context.files.symlink_metadata(&dir.join(".git"));
            git.is_ok_and(|git| [Some(context.uid), Some(0), owner].contains(&Some(git.owner)))
        };
        let roots: Vec<_> = directory.ancestors().filter(is_root).collect();
        let outermost = roots.last().unwrap_or(&directory);
        let inside = directory
            .ancestors()
            .take_while(|dir| dir.starts_with(outermost));
        let mut searched: Vec<_> = inside.map(PathBuf::from).collect();
        searched.reverse();
        let nearest = *roots.first().unwrap_or(&directory);
        // A repository of dotfiles does not make the home the project of every directory in it.
        let root = if context.is_at_or_above_home(nearest) {
            directory
        } else {
            nearest
        };
        Self {
            root: root.into(),
            nearest: nearest.into(),
            searched,
        }
    }

    /// Every policy file that applies, outermost first.
    pub fn policies(&self, context: &Context) -> anyhow::Result<Vec<PolicyText>> {
        let read = |dir: &PathBuf| {
            PolicyText::found(&dir.join(PROJECT_FILE), Layer::Project, context).transpose()
        };
        self.searched.iter().filter_map(read).collect()
    }

    /// Each `fence.yml` that has no `fence.yaml` beside it, and so was probably meant as the
    /// policy.
    pub(super) fn misnamed(&self, context: &Context) -> impl Iterator<Item = PathBuf> {
        let is_alone = |file: &PathBuf| {
            context.files.exists(file) && !context.files.exists(&file.with_file_name(PROJECT_FILE))
        };
        self.searched
            .iter()
            .map(|dir| dir.join("fence.yml"))
            .filter(is_alone)
    }

    /// Whether `file` is this project's own, and not an enclosing repository's, which only narrows.
    pub fn owns(&self, file: &PolicyText) -> bool {
        file.path.starts_with(&self.nearest)
    }
}
