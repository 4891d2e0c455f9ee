//! Chooses the repositories whose configuration is moved aside for the run, so that the job can have a copy.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use crate::git::{self, GUARD_DIRECTORY, Placeholder, Settings};
use crate::os::resolved_path::{ResolvedPath, real_path};
use crate::sandbox::plan::protect::keep_in_place;
use crate::sandbox::plan::requests::{By, MountRequest, MountRequests};
use crate::sandbox::plan::watch::FileWatch;
use crate::sandbox::search::protected_paths::Kind;

/// Each guard holds a descriptor. The configuration of any further repository is only read-only.
const MAX_CONFIGS: usize = 200;

#[derive(Clone)]
pub struct GuardedRepository {
    pub git_dir: PathBuf,
    /// Its main working tree. For a bare repository, the directory above it.
    pub tree: PathBuf,
    /// If not, a rule hides the file or makes it read-only.
    pub job_gets_copy: bool,
    pub has_hidden_files: bool,
    /// Each with the git directory that it goes in.
    pub placeholders: Vec<(PathBuf, Placeholder)>,
}

pub fn request(
    requests: &mut MountRequests,
    watch: &FileWatch,
    is_exposed: &dyn Fn(&Path) -> bool,
) -> Vec<GuardedRepository> {
    let git_dirs = git_dirs_with_config(watch).into_iter();
    let exposed = git_dirs.filter(|git_dir| is_exposed(git_dir));
    let chosen = exposed.take(MAX_CONFIGS);
    chosen.map(|it| request_one(requests, it, watch)).collect()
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

fn request_one(
    requests: &mut MountRequests,
    git_dir: PathBuf,
    watch: &FileWatch,
) -> GuardedRepository {
    let config = ResolvedPath::of(&git_dir.join("config")).end;
    let guard_directory = git_dir.join(GUARD_DIRECTORY);
    keep_in_place(requests, ResolvedPath::of(&git_dir).directories);
    requests.add(&guard_directory, MountRequest::ReadOnly(By::Policy));
    // `exposure` is the jail without the protected list.
    let job_gets_copy = watch.exposure.is_writable(&config);
    if job_gets_copy {
        requests.add(
            guard_directory,
            MountRequest::OwnVersion { read_only: false },
        );
    } else if watch.exposure.is_hidden_by_policy(&config) {
        requests.add(guard_directory, MountRequest::Hidden(By::Policy));
    }

    let text = git::read(&config).unwrap_or_default().to_ascii_lowercase();
    let claimed = text
        .contains_str("worktree")
        .then(|| git::claimed_tree(&git_dir, &git::Config::of_repository(&git_dir, None)));
    let tree = claimed
        .flatten()
        .unwrap_or_else(|| git_dir.parent().unwrap_or(&git_dir).into());
    let project = watch.search.as_ref().map(|search| &*search.project);
    let placeholders = placeholders(&git_dir, &tree, &text, project);
    for (git_dir, placeholder) in &placeholders {
        requests.add(
            git_dir.join(placeholder.name),
            MountRequest::ReadOnly(By::Policy),
        );
    }
    GuardedRepository {
        git_dir,
        tree,
        job_gets_copy,
        has_hidden_files: false,
        placeholders,
    }
}

/// The missing files that the user's git would obey at once, and that could name a program. `config` is the
/// configuration's text, in lower case.
fn placeholders(
    git_dir: &Path,
    tree: &Path,
    config: &[u8],
    project: Option<&Path>,
) -> Vec<(PathBuf, Placeholder)> {
    let git_dir_of = |tree: &Path| real_path(&git::git_dir(tree)?);
    let is_set = |section, name: &str| {
        let values = || {
            Settings::parse(config)
                .unwrap_or_default()
                .values(section, name)
        };
        config.contains_str(name) && values().iter().any(|it| it != "false")
    };
    let mut wanted = Vec::new();
    // With a `commondir`, git ignores `core.bare` and `core.worktree` while it looks for the working tree,
    // and opens a reftable twice.
    let is_bare = config.contains_str("bare")
        && !config.contains_str("bare = false")
        && is_set("core", "bare");
    if git_dir_of(tree).as_deref() == Some(git_dir)
        && !is_bare
        && !git_dir.join("reftable").exists()
    {
        wanted.push((git_dir.into(), Placeholder::COMMON_DIR));
    }
    if is_set("extensions", "worktreeconfig") {
        wanted.push((git_dir.into(), Placeholder::WORKTREE_CONFIG));
        let linked = project.and_then(git_dir_of);
        let linked = linked.filter(|it| it.parent() == Some(&git_dir.join("worktrees")));
        wanted.extend(linked.map(|it| (it, Placeholder::WORKTREE_CONFIG)));
    }
    wanted.retain(|(git_dir, placeholder): &(PathBuf, _)| {
        let path = git_dir.join(placeholder.name);
        path.symlink_metadata().is_err() || placeholder.is_at(&path)
    });
    wanted
}
