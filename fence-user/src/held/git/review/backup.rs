//! Keeps the user's uncommitted files that an apply is about to replace, in a commit that no branch has.
//! The job may have reset or cleaned them, and then nothing else would hold that work.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result};
use bstr::ByteSlice;
use fence_core::printable::shown;
use tempfile::TempDir;

use super::commands::{Review, by_tree};
use super::program::{Call, Git, Owner};
use crate::held::git::record::Checkout;
use crate::held::git::refs::Id;
use crate::held::git::repository::{Origin, Repository};
use crate::held::git::state::INDEX;
use crate::held::store::Held;

/// The backups of one working tree.
struct Backup<'a> {
    held: &'a Held,
    git: Git,
    /// Has an index that stands in for the user's.
    scratch: TempDir,
    /// What the names of its refs end in. The worktrees of one repository share its refs.
    suffix: String,
}

impl Review<'_> {
    /// `files` are the real paths of the files and symlinks that will be replaced or removed. Returns a
    /// line for each backup.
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
        let by_tree = by_tree(files.iter().copied(), &checkouts);

        let mut lines = Vec::new();
        for (tree, (repository, checkout)) in checkouts {
            let files = by_tree.get(tree).into_iter().flatten();
            let inside = files.filter_map(|file| file.strip_prefix(tree).ok());
            let paths =
                Vec::from_iter(inside.filter(|path| path.iter().all(|name| name != ".git")));
            // The user may have removed the repository.
            let is_there =
                tree.exists() && repository.record.common.join(&checkout.worktree).exists();
            if !is_there || paths.is_empty() && !repository.is_changed() {
                continue;
            }
            let backup = Backup::new(self.held, repository, checkout)?;
            let made = backup.make(&paths, repository.is_changed()).with_context(|| {
                format!("nothing was applied, since your uncommitted work in {} cannot be backed up", shown(tree))
            })?;
            lines.extend(made);
        }
        Ok(lines)
    }
}

impl<'a> Backup<'a> {
    fn new(held: &'a Held, repository: &Repository, checkout: &Checkout) -> Result<Self> {
        let record = &repository.record;
        Ok(Self {
            held,
            git: Git {
                git_dir: record.common.join(&checkout.worktree),
                tree: checkout.tree.clone(),
                owner: Owner::User,
            },
            scratch: tempfile::tempdir_in(held.directory())?,
            suffix: match record.checkouts.iter().position(|it| it == checkout) {
                Some(number @ 1..) => format!("{}-{number}", held.id),
                _ => held.id.to_string(),
            },
        })
    }

    fn make(&self, paths: &[&Path], may_change_index: bool) -> Result<Vec<String>> {
        let show = match self.git.tree.strip_prefix(&self.held.about.project) {
            Ok(inside) if inside.as_os_str().is_empty() => "git show".to_owned(),
            _ => format!("git -C {} show", shown(&self.git.tree)),
        };
        let mut lines = Vec::new();
        let staged = format!("refs/fence/staged-{}", self.suffix);
        if may_change_index && self.keep_index(&staged)? {
            lines.push(format!(
                "you had staged changes that are in no file; `{show} {staged}` has them"
            ));
        }
        let before = format!("refs/fence/before-{}", self.suffix);
        if !paths.is_empty() && self.keep_files(&before, paths)? {
            lines.push(format!(
                "the job changed files that you had not committed; `{show} {before}` has your versions"
            ));
        }
        Ok(lines)
    }

    /// Keeps the index, if a file's staged version is neither committed nor on disk. Returns whether it did.
    fn keep_index(&self, name: &str) -> Result<bool> {
        let index = self.git.git_dir.join(INDEX);
        if self.find(name).is_some() || !index.exists() {
            return Ok(false);
        }
        fs::copy(index, self.scratch.path().join(INDEX))?;
        let status = self.with_index(
            "status --porcelain -z --no-renames --untracked-files=no --ignore-submodules=all",
        );
        let is_only_staged =
            |entry: &[u8]| matches!(entry, [b'A' | b'M' | b'T', b'D' | b'M' | b'T', ..]);
        if !status.output()?.split_str("\0").any(is_only_staged) {
            return Ok(false);
        }
        // An index with conflicts makes no tree.
        let Ok(tree) = self.tree() else {
            return Ok(false);
        };
        self.commit(name, &tree, self.find("HEAD").as_ref(), "Staged changes")?;
        Ok(true)
    }

    /// Adds to what an earlier apply of this run has kept. Returns whether the ref `name` exists.
    fn keep_files(&self, name: &str, paths: &[&Path]) -> Result<bool> {
        let earlier = self.find(name);
        let parent = earlier.clone().or_else(|| self.find("HEAD"));
        let start = parent.as_ref().map_or("--empty", Id::as_str);
        self.with_index("read-tree").arg(start).run()?;
        let before = self.tree()?;
        let names = paths
            .iter()
            .flat_map(|it| [it.as_os_str().as_bytes(), b"\0"]);
        let add =
            self.with_index("update-index --no-split-index --add --remove --replace -z --stdin");
        add.input(&Vec::from_iter(names).concat()).run()?;
        let tree = self.tree()?;
        if tree == before {
            return Ok(earlier.is_some());
        }
        self.commit(name, &tree, parent.as_ref(), "Uncommitted files")?;
        Ok(true)
    }

    fn commit(&self, name: &str, tree: &Id, parent: Option<&Id>, what: &str) -> Result<()> {
        let message = format!("{what} before fence apply {}", self.held.id);
        let commit = self.git.commit(&self.git, tree, parent, &message)?;
        self.git
            .call("update-ref")
            .arg(name)
            .arg(commit.as_str())
            .run()
    }

    fn find(&self, name: &str) -> Option<Id> {
        self.git
            .call("rev-parse --verify --quiet")
            .arg(name)
            .id()
            .ok()
    }

    fn tree(&self) -> Result<Id> {
        self.with_index("write-tree --missing-ok").id()
    }

    fn with_index(&self, words: &str) -> Call {
        self.git
            .call(words)
            .env("GIT_INDEX_FILE", self.scratch.path().join(INDEX))
    }
}
