//! The policy's file rules, resolved to the paths that they grant.

mod mounts;

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use fence_core::policy::{Context, FileMode, Files, Loaded};
use fence_core::printable::shown;

use super::own_files::{is_same_in_jail, step_files};
use crate::os::resolved_path::ResolvedPath;
use crate::sandbox::git;

/// Files in which a GitHub Actions step writes its results.
const RESULT_FILES: [&str; 2] = ["GITHUB_OUTPUT", "GITHUB_STEP_SUMMARY"];
/// The second is a GitHub runner's.
const TEMPORARY_VARIABLES: [&str; 2] = ["TMPDIR", "RUNNER_TEMP"];

/// The file rules, with symlinks resolved in every path that they grant access to.
pub struct FileRules<'a> {
    files: &'a Files,
    context: &'a Context,
    project: &'a Path,
    /// The project, and its repository where that is elsewhere. Empty in the home and above it.
    workspace: Vec<PathBuf>,
    /// The paths listed under `files.write`. They need not exist.
    named: Vec<PathBuf>,
    revealed: Vec<PathBuf>,
    temporary: Vec<PathBuf>,
    results: Vec<PathBuf>,
}

impl<'a> FileRules<'a> {
    pub fn new(files: &'a Files, loaded: &'a Loaded, context: &'a Context) -> Result<Self> {
        let project = &*loaded.project;
        let confined = files.mode != FileMode::Host;
        let mut workspace = Vec::from_iter(loaded.workspace().map(PathBuf::from));
        if confined {
            workspace.extend(loaded.workspace().and_then(git::verified_common_dir));
        }
        let named: Vec<_> = files
            .write
            .iter()
            .map(|path| through_git_file(path))
            .collect();
        let set = TEMPORARY_VARIABLES
            .into_iter()
            .filter_map(|name| context.variable(name));
        let temporary: Vec<_> = [Path::new("/tmp")]
            .into_iter()
            .chain(
                set.map(Path::new)
                    .filter(|path| !context.is_at_or_above_home(path)),
            )
            .filter(|path| path.is_absolute())
            .filter(|_| files.tmp_write || !confined)
            .map(PathBuf::from)
            .collect();
        let mut results = step_files(RESULT_FILES, project, context);
        results.retain(|file| is_same_in_jail(file) && file.is_file());

        let ends = |paths: &[PathBuf]| {
            paths
                .iter()
                .map(|path| ResolvedPath::of(path).end)
                .collect()
        };
        let mut rules = Self {
            files,
            context,
            project,
            workspace,
            named: ends(&named),
            revealed: ends(&files.unhide),
            temporary: ends(&temporary),
            results: ends(&results),
        };
        if files.mode == FileMode::ReadOnly && loaded.has_project {
            rules.temporary.retain(|path| !path.starts_with(project));
        }
        if confined {
            rules.refuse_writable_symlinks(
                &[named, temporary, results, files.unhide.clone()].concat(),
            )?;
        }
        Ok(rules)
    }

    /// The existing paths that the rules make writable.
    pub fn writable(&self) -> impl Iterator<Item = &Path> {
        let named = self.named.iter().map(PathBuf::as_path);
        self.implied().chain(named.filter(|path| path.exists()))
    }

    /// The paths that are writable by default, without being listed in a policy. Only these are
    /// exempt from a root job's read-only system directories: even an untrusted policy file may
    /// list writable paths, as long as it makes everything else read-only.
    pub fn implied(&self) -> impl Iterator<Item = &Path> {
        let workspace = self
            .workspace
            .iter()
            .filter(|_| self.files.mode != FileMode::ReadOnly);
        let all = workspace.chain(&self.temporary).chain(&self.results);
        all.map(PathBuf::as_path).filter(|path| path.exists())
    }

    /// Fails if a granted path goes through a symlink that the job can change. One job could
    /// repoint the symlink, and the next job would be granted the new target.
    fn refuse_writable_symlinks(&self, granted: &[PathBuf]) -> Result<()> {
        let resolved_paths: Vec<_> = granted.iter().map(|path| ResolvedPath::of(path)).collect();
        let is_direct = |open: &&Path| {
            self.workspace.iter().any(|own| own == open)
                || resolved_paths
                    .iter()
                    .any(|resolved| resolved.links.is_empty() && resolved.end == *open)
        };
        for (path, resolved) in granted
            .iter()
            .zip(&resolved_paths)
            .filter(|pair| !pair.1.links.is_empty())
        {
            let is_movable = |link: &&PathBuf| self.writable().any(|open| link.starts_with(open));
            let adds_nothing = !self.files.unhide.contains(path)
                && self
                    .writable()
                    .filter(is_direct)
                    .any(|open| resolved.end.starts_with(open));
            if let Some(link) = resolved
                .links
                .iter()
                .find(is_movable)
                .filter(|_| !adds_nothing)
            {
                bail!(
                    "the job is to be given {}, but {} is a symbolic link that a job could change: \
                     check where it leads, and name the real path",
                    shown(path),
                    shown(link)
                );
            }
        }
        Ok(())
    }

    /// Whether a rule or a default lets the job write to the user's own `path`.
    pub fn opens(&self, path: &Path) -> bool {
        let mut open = self
            .workspace
            .iter()
            .chain(&self.named)
            .chain(&self.temporary);
        open.any(|open| path.starts_with(open))
    }
}

/// Maps a path such as `.git/config` to the file that git really uses when `.git` is a file, as in
/// a linked worktree or a submodule.
fn through_git_file(path: &Path) -> PathBuf {
    let is_git_file = |above: &&Path| above.ends_with(".git") && above.is_file();
    let moved = path.ancestors().skip(1).find(is_git_file).and_then(|file| {
        let storage = git::verified_common_dir(&file.parent()?.canonicalize().ok()?)?;
        Some(storage.join(path.strip_prefix(file).ok()?))
    });
    moved.unwrap_or_else(|| path.into())
}
