//! Works out what keeps git working in each repository that the job can write, and asks for the
//! mounts that go with it. `git_guard` describes the edits, and `prepare` makes them.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use fence_core::printable::shown;
use fence_core::warning::Warning;

use super::credentials::{Concealment, GitLog};
use super::protect::{keep_in_place, protect_path};
use super::requests::{By, MountRequest, MountRequests};
use super::watch::FileWatch;
use crate::os::directory::Directory;
use crate::os::resolved_path::{ResolvedPath, can_change, real_path};
use crate::sandbox::git::{self, GUARD_DIRECTORY};
use crate::sandbox::search::protected_paths::Kind;

/// Each guard holds a descriptor. The configuration of any further repository is only read-only.
const MAX_CONFIGS: usize = 200;

#[derive(Default)]
pub struct Repositories {
    /// The configuration files to move into their guard directories.
    pub configs: Vec<Relocation>,
    /// The working trees in whose index the hidden files must be marked.
    pub trees: Vec<WorkingTree>,
    /// The git directories that must have an `info/exclude`, for the job's version to go on.
    pub excludes: Vec<PathBuf>,
    /// The logs in which a login must be masked.
    pub logs: Vec<GitLog>,
}

pub struct Relocation {
    pub git_dir: PathBuf,
    /// If not, a rule hides the file or makes it read-only.
    pub job_gets_copy: bool,
}

pub struct WorkingTree {
    pub path: PathBuf,
    pub git_dir: PathBuf,
}

/// git must see no change in the `private` directories, as in hidden ones.
pub fn plan(
    requests: &mut MountRequests,
    watch: &FileWatch,
    private: &[PathBuf],
    credentials: &Concealment,
    warnings: &mut Vec<Warning>,
) -> Result<Repositories> {
    let is_exposed = |git_dir: &Path| watch.exposure.is_writable(git_dir) && can_change(git_dir);
    let mut repositories = Repositories::default();

    let mut git_dirs = git_dirs_with_config(watch);
    git_dirs.retain(|git_dir| is_exposed(git_dir));
    for git_dir in git_dirs.into_iter().take(MAX_CONFIGS) {
        let relocation = request_config(requests, git_dir, &watch.exposure);
        repositories.configs.push(relocation);
    }

    for log in &credentials.git_logs {
        // A file with another name may be more than a log, so fence does not edit it.
        if requests.is_writable(&log.path) && can_change(&log.path) && !log.has_other_name {
            repositories.logs.push(log.clone());
        } else if requests.shows_host(&log.path) {
            protect_path(requests, &log.path, log.read_only_version());
        }
    }

    let mut patterns_by_git_dir = BTreeMap::<PathBuf, String>::new();
    for (tree, hidden) in hidden_by_tree(requests, private) {
        let git_dir = git::git_dir(&tree).and_then(|dir| dir.canonicalize().ok());
        let Some(git_dir) = git_dir.filter(|git_dir| is_exposed(git_dir)) else {
            continue;
        };
        request_guard_directory(requests, &git_dir);
        let common = git::common_dir(&git_dir).canonicalize()?;
        let patterns = patterns_by_git_dir.entry(common).or_default();
        for path in &hidden {
            let full = tree.join(path);
            if private.contains(&full) {
                warnings.push(Warning::Notice(format!(
                    "the job has its own version of {}, so its changes there reach neither your files nor git",
                    shown(&full)
                )));
            }
            if private.contains(&full) || !requests.mount_points.will_be_directory(&full) {
                writeln!(patterns, "/{}", as_pattern(path))?;
            }
        }
        repositories.trees.push(WorkingTree {
            path: tree,
            git_dir,
        });
    }

    for (common, patterns) in patterns_by_git_dir {
        if !patterns.is_empty() && is_exposed(&common) {
            request_exclude(requests, &common, &patterns, credentials)
                .with_context(|| cannot_exclude(&common))?;
            repositories.excludes.push(common);
        }
    }
    Ok(repositories)
}

/// Gives the job the project's configuration files without their credentials. Call it once the files
/// have been relocated.
pub fn scrub_configs(requests: &mut MountRequests, credentials: &Concealment) {
    for (file, text) in &credentials.git_files {
        // The job's own copy is without them already.
        let has_copy = requests.is_replaced(&ResolvedPath::of(file).end)
            || file.ends_with("config")
                && requests.is_replaced(&file.with_file_name(GUARD_DIRECTORY));
        if !has_copy {
            protect_path(requests, file, MountRequest::Text(text.clone()));
        }
    }
}

pub fn cannot_exclude(git_dir: &Path) -> String {
    format!(
        "cannot have git ignore hidden files: check {}/info/exclude",
        shown(git_dir)
    )
}

/// The git directories whose `config` is protected and can be moved, the shallowest first.
fn git_dirs_with_config(watch: &FileWatch) -> Vec<PathBuf> {
    let mut git_dirs = BTreeSet::new();
    for (path, kind) in &watch.found.paths {
        if *kind == Kind::GitConfig
            && path.ends_with("config")
            && (git::is_relocated(path) || path.symlink_metadata().is_ok_and(|it| it.is_file()))
            && let Some(git_dir) = real_path(&path.with_file_name(""))
        {
            git_dirs.insert(git_dir);
        }
    }
    let mut git_dirs = Vec::from_iter(git_dirs);
    git_dirs.sort_by_key(|directory| directory.iter().count());
    git_dirs
}

/// `exposure` is the jail without the protected list.
fn request_config(
    requests: &mut MountRequests,
    git_dir: PathBuf,
    exposure: &MountRequests,
) -> Relocation {
    let config = ResolvedPath::of(&git_dir.join("config")).end;
    let guard_directory = request_guard_directory(requests, &git_dir);
    let job_gets_copy = exposure.is_writable(&config);
    if job_gets_copy {
        requests.add(
            guard_directory,
            MountRequest::OwnVersion { read_only: false },
        );
    } else if exposure.is_hidden_by_policy(&config) {
        requests.add(guard_directory, MountRequest::Hidden(By::Policy));
    }
    Relocation {
        git_dir,
        job_gets_copy,
    }
}

fn request_guard_directory(requests: &mut MountRequests, git_dir: &Path) -> PathBuf {
    let guard_directory = git_dir.join(GUARD_DIRECTORY);
    keep_in_place(requests, ResolvedPath::of(git_dir).directories);
    requests.add(&guard_directory, MountRequest::ReadOnly(By::Policy));
    guard_directory
}

/// The hidden paths that lie in a working tree, relative to the innermost one.
fn hidden_by_tree(
    requests: &MountRequests,
    private: &[PathBuf],
) -> BTreeMap<PathBuf, Vec<PathBuf>> {
    let mut trees = BTreeMap::<PathBuf, Vec<PathBuf>>::new();
    let restrictions = requests.restrictions();
    let hidden = restrictions
        .iter()
        .filter(|(_, request)| request.conceals())
        .map(|(path, _)| path);
    for path in hidden.chain(private) {
        if let Some(tree) = git::tree_of(path)
            && let Ok(inside) = path.strip_prefix(tree)
            && !inside.starts_with(".git")
        {
            trees.entry(tree.into()).or_default().push(inside.into());
        }
    }
    trees
}

/// Shows the job an `info/exclude` with `patterns` added, so that `git add` leaves those files out.
fn request_exclude(
    requests: &mut MountRequests,
    common: &Path,
    patterns: &str,
    credentials: &Concealment,
) -> Result<()> {
    let info = common.join("info");
    if let Ok(file) = info.symlink_metadata() {
        ensure!(file.is_dir(), "{} is not a directory", shown(&info));
    }
    let path = info.join("exclude");
    let users = as_job_sees(requests, &path, credentials);
    let users = credentials.scrubber.redactions().apply(&users);
    let text = format!(
        "{}\n# Hidden by fence:\n{patterns}",
        String::from_utf8_lossy(&users)
    );
    // The mount goes on the name itself. One on the file that a link leads to would replace that file.
    if let Some(old) = requests.text_at(&path) {
        requests.remove(&path, &old);
    }
    keep_in_place(requests, ResolvedPath::of(common).directories);
    requests.prevent_rename(info);
    requests.add(path, MountRequest::Text(text));
    Ok(())
}

/// The content of `path`, if the job would get that anyway. An earlier job may have made it a link to
/// a file that is hidden or replaced.
fn as_job_sees(requests: &MountRequests, path: &Path, credentials: &Concealment) -> Vec<u8> {
    let real = ResolvedPath::of(path).end;
    if let Some(MountRequest::Text(text)) = requests.text_at(&real) {
        return text.into();
    }
    let mut git_files = credentials.git_files.iter();
    if !requests.shows_host(&real) || git_files.any(|(file, _)| *file == real) {
        return Vec::new();
    }
    let text = Directory::around(&real).and_then(|(directory, name)| directory.read(name));
    text.unwrap_or_default()
}

/// A pattern that matches `path`. A byte that cannot be written in one becomes `?`.
fn as_pattern(path: &Path) -> String {
    let mut pattern = String::new();
    for chunk in path.as_os_str().as_bytes().utf8_chunks() {
        for letter in chunk.valid().chars() {
            match letter {
                '*' | '?' | '[' | '\\' | ' ' => pattern.extend(['\\', letter]),
                _ if letter.is_ascii_control() => pattern.push('?'),
                _ => pattern.push(letter),
            }
        }
        pattern += &"?".repeat(chunk.invalid().len());
    }
    pattern
}
