//! A job can change neither its record nor anything that decides what the next run may reach.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{DirEntry, File, read_dir};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};

use super::plan::{MountRequest, MountRequests};
use super::protect::hold;
use crate::os::resolved_path::{ResolvedPath, can_change};
use fence_core::policy::{Context, Layer, Loaded, Secret};
use fence_helper::mount_table::is_read_only;

/// Files through which a step of GitHub Actions sets up the next, unfenced one.
const NEXT_STEP_FILES: [&str; 2] = ["GITHUB_ENV", "GITHUB_PATH"];
/// How the runner's names for such files start.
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
    // Only root could make it, and for root `/etc` is read-only.
    hold(requests, Path::new(MANAGED), MountRequest::Protected);
    guard_program(requests)?;
    if let Some(Secret::Hidden(file)) = &loaded.secret {
        let text = "# Hidden: it holds a proxy's credentials.\n";
        hold(requests, file, MountRequest::Text(text.into()));
    }

    let as_named = loaded
        .sources
        .iter()
        .filter_map(|source| source.path.clone());
    // Not in force under another `XDG_CONFIG_HOME`, but perhaps a link to a writable file.
    let dormant = loaded
        .guarded_dirs
        .iter()
        .map(|dir| dir.join("policy.yaml"));
    let mut files: Vec<_> = (loaded.guarded_files.iter().chain(records).cloned())
        .chain(as_named)
        .chain(dormant.filter(|file| file.symlink_metadata().is_ok()))
        .chain(next_step_files(&loaded.project, context))
        .filter(|file| is_fixed(file))
        .collect();
    files.sort();
    files.dedup();
    for file in &files {
        hold(requests, file, MountRequest::Protected);
    }

    // From a subdirectory, a project's policy is found only as long as the repository is.
    let of_project = loaded
        .sources
        .iter()
        .filter(|source| source.layer == Layer::Project);
    let above = of_project
        .flat_map(|source| &source.path)
        .flat_map(|file| file.ancestors().skip(1));
    for git in above.map(|directory| directory.join(".git")) {
        match git.symlink_metadata() {
            Ok(found) if found.is_dir() => requests.pin(git),
            Ok(_) => requests.add(git, MountRequest::Protected),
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

/// The files of GitHub Actions that `variables` name. A missing one is made, as the runner would
/// have, since only what exists can be mounted on; but never in the project.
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
    // What does not exist cannot be mounted on. Where it cannot be made either, the job could only
    // make it after changing the nearest directory that does exist.
    let real = ResolvedPath::of(directory).end;
    let _ = crate::os::owner::create_dir_all(&real);
    if !hold(requests, directory, MountRequest::Protected)
        && let Some(nearest) = real.ancestors().find(|above| above.exists())
    {
        ensure!(
            !nearest.is_dir() || !can_change(nearest) || is_read_only(nearest),
            "cannot make {}, so the command could put a policy there: make {} writable",
            directory.display(),
            nearest.display()
        );
        if !nearest.is_dir() {
            hold(requests, nearest, MountRequest::Protected);
        }
    }
    Ok(())
}

/// The kernel lets nobody write to a running program, so its hard links need nothing.
fn guard_program(requests: &mut MountRequests) -> Result<()> {
    let program = std::env::current_exe().context("cannot find fence's own program")?;
    let as_called = Path::new(OsStr::from_bytes(rustix::param::linux_execfn().to_bytes()));
    for path in [&program, as_called]
        .into_iter()
        .filter(|path| is_fixed(path))
    {
        hold(requests, path, MountRequest::Protected);
    }
    Ok(())
}

/// A path through a descriptor, such as `/dev/stdin`, means something else in the jail.
pub fn is_fixed(path: &Path) -> bool {
    !(path.starts_with("/proc") || path.starts_with("/dev") && !path.starts_with("/dev/shm"))
}
