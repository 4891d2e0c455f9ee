//! The paths that the policy's file mode and rules give to the job, with symlinks resolved.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use fence_core::policy::{Context, FileMode, Files, Loaded};
use fence_core::printable::shown;

use crate::git;
use crate::os::resolved_path::ResolvedPath;
use crate::sandbox::plan::mount_points::MountPoints;
use crate::sandbox::plan::own_files::{is_same_in_jail, step_files};

/// Files in which a GitHub Actions step writes its results.
const RESULT_FILES: [&str; 2] = ["GITHUB_OUTPUT", "GITHUB_STEP_SUMMARY"];
/// The variables that name a temporary directory: the user's, and a GitHub runner's.
const TEMPORARY_VARIABLES: [&str; 2] = ["TMPDIR", RUNNERS_TEMPORARY];
const RUNNERS_TEMPORARY: &str = "RUNNER_TEMP";

pub struct Grants {
    mode: FileMode,
    /// The project, and its repository where that is elsewhere. Empty in the home and above it.
    pub(super) workspace: Vec<PathBuf>,
    /// The paths listed under `files.write`. They need not exist.
    pub(super) named: Vec<PathBuf>,
    /// The exceptions to `files.hide`.
    pub(super) unhidden: Vec<PathBuf>,
    temporary: Vec<PathBuf>,
    results: Vec<PathBuf>,
}

impl Grants {
    pub fn of(
        files: &Files,
        loaded: &Loaded,
        context: &Context,
        mount_points: &mut MountPoints,
    ) -> Result<Self> {
        let project = &*loaded.project;
        let is_confined = files.mode.is_confined();
        let mut workspace = Vec::new();
        if let Some(tree) = loaded.workspace() {
            workspace.push(tree.to_owned());
            if is_confined && let Some(repository) = git::verified_common_dir(tree) {
                workspace.push(repository);
            }
        }
        let named = Vec::from_iter(files.write.iter().map(|path| through_git_file(path)));
        let temporary = if files.tmp_write || !is_confined {
            temporary_directories(context)
        } else {
            Vec::new()
        };
        let mut results = step_files(RESULT_FILES, project, context, mount_points);
        results.retain(|file| {
            is_same_in_jail(file) && mount_points.will_be_file(&ResolvedPath::of(file).end)
        });

        let mut grants = Self {
            mode: files.mode,
            workspace,
            named: real_paths(&named),
            unhidden: real_paths(&files.unhide),
            temporary: real_paths(&temporary),
            results: real_paths(&results),
        };
        if files.mode == FileMode::ReadOnly && loaded.has_project {
            grants.temporary.retain(|path| !path.starts_with(project));
        }
        if files.mode.copies_project() {
            // The job has its own temporary directories, but a runner's has files for its step.
            let runners = context.variable(RUNNERS_TEMPORARY);
            let runners = runners.map(|it| ResolvedPath::of(it.as_ref()).end);
            grants.temporary.retain(|it| Some(it) == runners.as_ref());
            let copied = &grants.workspace;
            for paths in [
                &mut grants.named,
                &mut grants.temporary,
                &mut grants.results,
            ] {
                paths.retain(|path| !copied.iter().any(|root| path.starts_with(root)));
            }
        }
        if is_confined {
            let as_written = [named, temporary, results, files.unhide.clone()].concat();
            grants.refuse_writable_symlinks(&as_written, &files.unhide, mount_points)?;
        }
        Ok(grants)
    }

    /// The directories of which the job gets a copy.
    pub fn copied(&self) -> &[PathBuf] {
        if self.mode.copies_project() {
            &self.workspace
        } else {
            &[]
        }
    }

    /// The paths that will be writable, of those that exist or are to be made.
    pub fn writable(&self, mount_points: &MountPoints) -> Vec<&Path> {
        let mut paths = self.implied(mount_points);
        let named = self.named.iter().map(PathBuf::as_path);
        paths.extend(named.filter(|path| mount_points.will_exist(path)));
        paths
    }

    /// The paths that are writable by default, without being listed in a policy. Only these are
    /// exempt from a root job's read-only system directories: even an untrusted policy file may
    /// list writable paths, as long as it makes everything else read-only.
    pub fn implied(&self, mount_points: &MountPoints) -> Vec<&Path> {
        let mut paths = Vec::new();
        if !self.mode.is_confined() || self.mode.guards_project() {
            paths.extend(self.workspace.iter().map(PathBuf::as_path));
        }
        paths.extend(self.temporary.iter().map(PathBuf::as_path));
        paths.extend(self.results.iter().map(PathBuf::as_path));
        paths.retain(|path| mount_points.will_exist(path));
        paths
    }

    /// Whether a rule or a default lets the job write to the user's own `path`.
    pub fn opens(&self, path: &Path) -> bool {
        [&self.workspace, &self.named, &self.temporary]
            .into_iter()
            .flatten()
            .any(|open| path.starts_with(open))
    }

    /// Fails if a granted path goes through a symlink that the job can change. One job could
    /// repoint the symlink, and the next job would be granted the new target.
    fn refuse_writable_symlinks(
        &self,
        granted: &[PathBuf],
        unhide: &[PathBuf],
        mount_points: &MountPoints,
    ) -> Result<()> {
        let resolved_paths = Vec::from_iter(granted.iter().map(|path| ResolvedPath::of(path)));
        let is_granted_without_link = |open: &Path| {
            self.workspace.iter().any(|own| own == open)
                || resolved_paths
                    .iter()
                    .any(|resolved| resolved.links.is_empty() && resolved.end == open)
        };
        let mut writable = self.writable(mount_points);
        // A symlink in a copy becomes the user's when it is applied.
        writable.extend(self.copied().iter().map(PathBuf::as_path));
        let is_writable = |link: &&PathBuf| writable.iter().any(|open| link.starts_with(open));
        for (path, resolved) in granted.iter().zip(&resolved_paths) {
            let Some(link) = resolved.links.iter().find(is_writable) else {
                continue;
            };
            let target_is_open_anyway = !unhide.contains(path)
                && writable
                    .iter()
                    .any(|open| resolved.end.starts_with(open) && is_granted_without_link(open));
            if !target_is_open_anyway {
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
}

fn temporary_directories(context: &Context) -> Vec<PathBuf> {
    let mut directories = vec![PathBuf::from("/tmp")];
    for name in TEMPORARY_VARIABLES {
        if let Some(path) = context.variable(name).map(Path::new)
            && path.is_absolute()
            && !context.is_at_or_above_home(path)
        {
            directories.push(path.into());
        }
    }
    directories
}

/// Each of `paths` with its symlinks resolved. It need not exist.
pub(super) fn real_paths(paths: &[PathBuf]) -> Vec<PathBuf> {
    Vec::from_iter(paths.iter().map(|path| ResolvedPath::of(path).end))
}

/// Maps a path such as `.git/config` to the file that git really uses when `.git` is a file, as in
/// a linked worktree or a submodule.
pub(super) fn through_git_file(path: &Path) -> PathBuf {
    let is_git_file = |above: &&Path| above.ends_with(".git") && above.is_file();
    let moved = path.ancestors().skip(1).find(is_git_file).and_then(|file| {
        let storage = git::verified_common_dir(&file.parent()?.canonicalize().ok()?)?;
        Some(storage.join(path.strip_prefix(file).ok()?))
    });
    moved.unwrap_or_else(|| path.into())
}
