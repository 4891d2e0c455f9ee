//! Keeps the job from changing its record, or any file that decides what the next run may reach.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{DirEntry, File, read_dir};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use fence_core::policy::{Context, Layer, Loaded};
use fence_sys::mount_table::is_read_only;

use super::protect::protect_path;
use super::requests::{MountRequest, MountRequests};
use crate::os::resolved_path::{ResolvedPath, can_change};

/// Files through which a GitHub Actions step sets the environment of later, unfenced steps.
const NEXT_STEP_FILES: [&str; 2] = ["GITHUB_ENV", "GITHUB_PATH"];
/// The prefixes of the names that the runner gives those files.
const NEXT_STEP_PREFIXES: [&str; 2] = ["set_env_", "add_path_"];
const MANAGED: &str = "/etc/fence";

/// Protects fence's own files. Returns those whose hard links must be protected too.
pub fn guard(
    requests: &mut MountRequests,
    loaded: &Loaded,
    context: &Context,
    records: &[PathBuf],
) -> Result<Vec<PathBuf>> {
    for directory in (loaded.guarded_dirs.iter().cloned()).chain(context.state_dir()) {
        guard_directory(requests, &directory)?;
    }
    // No need to create it if missing: only root could, and a root job's `/etc` is read-only.
    protect_path(requests, Path::new(MANAGED), MountRequest::AlwaysReadOnly);
    guard_program(requests)?;

    let as_named = loaded
        .sources
        .iter()
        .filter_map(|source| source.path.clone());
    // These are not loaded if `XDG_CONFIG_HOME` points elsewhere, but a later run may load them,
    // and they may be symlinks to writable files.
    let inactive = loaded
        .guarded_dirs
        .iter()
        .map(|dir| dir.join("policy.yaml"));
    let mut files: Vec<_> = (loaded.guarded_files.iter().chain(records).cloned())
        .chain(as_named)
        .chain(inactive.filter(|file| file.symlink_metadata().is_ok()))
        .chain(next_step_files(&loaded.project, context))
        .filter(|file| is_same_in_jail(file))
        .collect();
    files.sort();
    files.dedup();
    for file in &files {
        protect_path(requests, file, MountRequest::AlwaysReadOnly);
    }

    // A run from a subdirectory finds the project's policy only inside a repository, so the job
    // must not be able to move or remove `.git`.
    let of_project = loaded
        .sources
        .iter()
        .filter(|source| source.layer == Layer::Project);
    let above = of_project
        .flat_map(|source| &source.path)
        .flat_map(|file| file.ancestors().skip(1));
    for git in above.map(|directory| directory.join(".git")) {
        match git.symlink_metadata() {
            Ok(found) if found.is_dir() => requests.prevent_rename(git),
            Ok(_) => requests.add(git, MountRequest::AlwaysReadOnly),
            Err(_) => {}
        }
    }
    Ok(files)
}

/// This step's files, and those of the steps around it: the runner applies the files of a composite
/// action's own step when the action ends.
fn next_step_files(project: &Path, context: &Context) -> Vec<PathBuf> {
    let mut files = step_files(NEXT_STEP_FILES, project, context);
    let directories: BTreeSet<_> = files.iter().filter_map(|file| file.parent()).collect();
    let is_of_a_step = |entry: &DirEntry| {
        let name = entry.file_name();
        (NEXT_STEP_PREFIXES.iter()).any(|prefix| name.as_bytes().starts_with(prefix.as_bytes()))
    };
    let entries = directories
        .into_iter()
        .flat_map(read_dir)
        .flatten()
        .flatten();
    let others: Vec<_> = entries.filter(is_of_a_step).collect();
    files.extend(others.iter().map(DirEntry::path));
    files
}

/// The GitHub Actions files that `variables` name. Only an existing file can be mounted on, so a
/// missing one is created, as the runner would have done, unless it is inside the project.
pub fn step_files(variables: [&str; 2], project: &Path, context: &Context) -> Vec<PathBuf> {
    let named = variables.iter().filter_map(|name| context.variable(name));
    let files: Vec<_> = named.map(|file| context.cwd.join(file)).collect();
    for file in &files {
        let resolved = ResolvedPath::of(file);
        if !resolved.exists && !resolved.end.starts_with(project) {
            let _ = File::create_new(file);
        }
    }
    files
}

fn guard_directory(requests: &mut MountRequests, directory: &Path) -> Result<()> {
    // Create the directory, since only an existing one can be mounted on. If that fails, check that
    // the job cannot create it either, by changing the nearest ancestor that exists.
    let real = ResolvedPath::of(directory).end;
    let _ = crate::os::owner::create_dir_all(&real);
    if !protect_path(requests, directory, MountRequest::AlwaysReadOnly)
        && let Some(nearest) = real.ancestors().find(|above| above.exists())
    {
        ensure!(
            !nearest.is_dir() || !can_change(nearest) || is_read_only(nearest),
            "cannot make {}, so the command could put a policy there: make {} writable",
            directory.display(),
            nearest.display()
        );
        if !nearest.is_dir() {
            protect_path(requests, nearest, MountRequest::AlwaysReadOnly);
        }
    }
    Ok(())
}

/// Protects the `fence` executable. Its hard links need no protection, since the kernel refuses
/// writes to a running program.
fn guard_program(requests: &mut MountRequests) -> Result<()> {
    let program = std::env::current_exe().context("cannot find fence's own program")?;
    let as_called = Path::new(OsStr::from_bytes(rustix::param::linux_execfn().to_bytes()));
    for path in [&program, as_called]
        .into_iter()
        .filter(|path| is_same_in_jail(path))
    {
        protect_path(requests, path, MountRequest::AlwaysReadOnly);
    }
    Ok(())
}

/// Whether `path` names the same file inside the jail. A path through a descriptor, such as
/// `/dev/stdin`, does not.
pub fn is_same_in_jail(path: &Path) -> bool {
    !(path.starts_with("/proc") || path.starts_with("/dev") && !path.starts_with("/dev/shm"))
}
