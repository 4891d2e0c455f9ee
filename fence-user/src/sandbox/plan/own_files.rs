//! Keeps the job from changing its record, or any file that decides what the next run may reach.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::read_dir;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use fence_core::policy::{Context, Layer, Loaded};
use fence_sys::mount_table::is_read_only;

use super::mount_points::{MadeFor, MountPoints};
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
    for directory in &loaded.guarded_dirs {
        guard_directory(requests, directory)?;
    }
    if let Some(state) = context.state_dir() {
        guard_directory(requests, &state)?;
    }
    // No need to create it if missing: only root could, and a root job's `/etc` is read-only.
    protect_path(requests, Path::new(MANAGED), MountRequest::AlwaysReadOnly);
    guard_program(requests)?;

    let mut files = policy_files(loaded);
    files.extend_from_slice(records);
    files.extend(next_step_files(
        &loaded.project,
        context,
        &mut requests.mount_points,
    ));
    files.retain(|file| is_same_in_jail(file));
    files.sort();
    files.dedup();
    for file in &files {
        protect_path(requests, file, MountRequest::AlwaysReadOnly);
    }
    keep_repository_in_place(requests, loaded);
    Ok(files)
}

fn guard_directory(requests: &mut MountRequests, directory: &Path) -> Result<()> {
    let real = ResolvedPath::of(directory).end;
    let mount_points = &mut requests.mount_points;
    let listed = mount_points.add_directory(&real, MadeFor::OwnDirectory);
    protect_path(requests, directory, MountRequest::AlwaysReadOnly);
    if listed.is_ok() {
        return Ok(());
    }
    ensure_job_cannot_make(&real)?;
    // If a file is in the way, the job must not replace it with a directory.
    if let Some(nearest) = real.ancestors().find(|above| above.exists())
        && !nearest.is_dir()
    {
        protect_path(requests, nearest, MountRequest::AlwaysReadOnly);
    }
    Ok(())
}

/// For one of fence's own directories that fence cannot make. The job could, if it can change the
/// permissions of the nearest directory above.
pub fn ensure_job_cannot_make(directory: &Path) -> Result<()> {
    if let Some(nearest) = directory.ancestors().find(|above| above.exists()) {
        ensure!(
            !nearest.is_dir() || !can_change(nearest) || is_read_only(nearest),
            "cannot make {}, so the command could put a policy there: make {} writable",
            directory.display(),
            nearest.display()
        );
    }
    Ok(())
}

/// Protects the `fence` executable. Its hard links need no protection, since the kernel refuses
/// writes to a running program.
fn guard_program(requests: &mut MountRequests) -> Result<()> {
    let program = std::env::current_exe().context("cannot find fence's own program")?;
    let as_called = Path::new(OsStr::from_bytes(rustix::param::linux_execfn().to_bytes()));
    for path in [&program, as_called] {
        if is_same_in_jail(path) {
            protect_path(requests, path, MountRequest::AlwaysReadOnly);
        }
    }
    Ok(())
}

fn policy_files(loaded: &Loaded) -> Vec<PathBuf> {
    let mut files = Vec::from_iter(loaded.guarded_files.iter().cloned());
    let sources = loaded.sources.iter();
    files.extend(sources.filter_map(|source| source.path.clone()));
    // These are not loaded if `XDG_CONFIG_HOME` points elsewhere, but a later run may load them,
    // and they may be symlinks to writable files.
    for directory in &loaded.guarded_dirs {
        let file = directory.join("policy.yaml");
        if file.symlink_metadata().is_ok() {
            files.push(file);
        }
    }
    files
}

/// This step's files, and those of the steps around it: the runner applies the files of a composite
/// action's own step when the action ends.
fn next_step_files(
    project: &Path,
    context: &Context,
    mount_points: &mut MountPoints,
) -> Vec<PathBuf> {
    let mut files = step_files(NEXT_STEP_FILES, project, context, mount_points);
    let parents = files.iter().filter_map(|file| file.parent());
    for directory in BTreeSet::from_iter(parents.map(PathBuf::from)) {
        for entry in read_dir(directory).into_iter().flatten().flatten() {
            let name = entry.file_name();
            let has_prefix = |prefix: &str| name.as_bytes().starts_with(prefix.as_bytes());
            if NEXT_STEP_PREFIXES.into_iter().any(has_prefix) {
                files.push(entry.path());
            }
        }
    }
    files
}

/// The GitHub Actions files that `variables` name. A missing one is to be made, as the runner would
/// have done, unless it is inside the project.
pub fn step_files(
    variables: [&str; 2],
    project: &Path,
    context: &Context,
    mount_points: &mut MountPoints,
) -> Vec<PathBuf> {
    let named = variables.iter().filter_map(|name| context.variable(name));
    let files = Vec::from_iter(named.map(|file| context.cwd.join(file)));
    for file in &files {
        let real = ResolvedPath::of(file).end;
        // A symlink that leads nowhere may be a job's, and must not decide where a file is made.
        if !file.is_symlink() && !real.starts_with(project) {
            mount_points.add_step_file(&real);
        }
    }
    files
}

/// A run from a subdirectory finds the project's policy only inside a repository, so the job must
/// not be able to move or remove `.git`.
fn keep_repository_in_place(requests: &mut MountRequests, loaded: &Loaded) {
    let of_project = loaded
        .sources
        .iter()
        .filter(|source| source.layer == Layer::Project);
    for file in of_project.filter_map(|source| source.path.as_ref()) {
        for directory in file.ancestors().skip(1) {
            let git = directory.join(".git");
            match git.symlink_metadata() {
                Ok(found) if found.is_dir() => requests.prevent_rename(git),
                Ok(_) => requests.add(git, MountRequest::AlwaysReadOnly),
                Err(_) => {}
            }
        }
    }
}

/// Whether `path` names the same file inside the jail. A path through a descriptor, such as
/// `/dev/stdin`, does not.
pub fn is_same_in_jail(path: &Path) -> bool {
    let is_device = path.starts_with("/dev") && !path.starts_with("/dev/shm");
    !is_device && !path.starts_with("/proc")
}
