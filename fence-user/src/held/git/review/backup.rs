//! Keeps the user's uncommitted files that an apply is about to replace, in a commit that no branch has.
//! The job may have reset or cleaned them, and then nothing else would hold that work.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result};
use fence_core::printable::shown;

use super::commands::Review;
use super::program::{Git, Owner};
use crate::held::git::record::Checkout;
use crate::held::git::repository::Origin;

impl Review<'_> {
    /// `files` are the real paths of the files and symlinks that will be replaced or removed. Returns a
    /// line for each working tree in which any of them differs from HEAD.
    pub fn back_up(&self, files: &[&Path]) -> Result<Vec<String>> {
        let users = self
            .repositories
            .iter()
            .filter(|it| it.origin == Origin::User);
        let checkouts = users.flat_map(|repository| {
            let checkouts = repository.record.checkouts.iter();
            checkouts.map(move |it| (it.tree.as_path(), (repository, it)))
        });
        let checkouts = BTreeMap::from_iter(checkouts);
        let mut by_tree = BTreeMap::<&Path, Vec<&Path>>::new();
        for file in files {
            let mut above = file.ancestors().skip(1);
            if let Some(tree) = above.find(|it| checkouts.contains_key(it))
                && let Ok(inside) = file.strip_prefix(tree)
                && inside.iter().all(|name| name != ".git")
            {
                by_tree.entry(tree).or_default().push(inside);
            }
        }

        let mut lines = Vec::new();
        for (tree, paths) in by_tree {
            let (repository, checkout) = checkouts[tree];
            let git = Git {
                git_dir: repository.record.common.join(&checkout.worktree),
                tree: tree.into(),
                owner: Owner::User,
            };
            // The user has removed the repository.
            if !git.git_dir.exists() {
                continue;
            }
            let name = self.backup_name(&repository.record.checkouts, checkout);
            let is_kept = self.commit_backup(&git, &name, &paths).with_context(|| {
                format!(
                    "nothing was applied, since your uncommitted files in {} cannot be backed up",
                    shown(tree)
                )
            })?;
            if is_kept {
                let prefix = repository.prefix(self.held);
                lines.push(format!(
                    "{prefix}the job changed files that you had not committed; `git show {name}` has your versions"
                ));
            }
        }
        Ok(lines)
    }

    /// The worktrees of one repository share its refs.
    fn backup_name(&self, all: &[Checkout], checkout: &Checkout) -> String {
        let name = format!("refs/fence/before-{}", self.held.id);
        match all.iter().position(|it| it == checkout) {
            Some(number @ 1..) => format!("{name}-{number}"),
            _ => name,
        }
    }

    /// Adds to what an earlier apply of this run has kept. Returns whether the ref `name` exists.
    fn commit_backup(&self, git: &Git, name: &str, paths: &[&Path]) -> Result<bool> {
        let find = |name: &str| git.call("rev-parse --verify --quiet").arg(name).id().ok();
        let earlier = find(name);
        let parent = earlier.clone().or_else(|| find("HEAD"));

        let scratch = tempfile::tempdir_in(self.held.directory())?;
        let with_index = |words: &str| {
            git.call(words)
                .env("GIT_INDEX_FILE", scratch.path().join("index"))
        };
        if let Some(parent) = &parent {
            with_index("read-tree").arg(parent.as_str()).run()?;
        }
        let before = with_index("write-tree --missing-ok").id()?;
        let names = paths
            .iter()
            .flat_map(|it| [it.as_os_str().as_bytes(), b"\0"]);
        let add = with_index("update-index --no-split-index --add --remove --replace -z --stdin");
        add.input(&Vec::from_iter(names).concat()).run()?;
        let tree = with_index("write-tree --missing-ok").id()?;
        if tree == before {
            return Ok(earlier.is_some());
        }

        let message = format!("Uncommitted files before fence apply {}", self.held.id);
        let commit = git.commit(git, &tree, parent.as_ref(), &message)?;
        git.call("update-ref")
            .arg(name)
            .arg(commit.as_str())
            .run()?;
        Ok(true)
    }
}
