//! Puts a [`Guard`] on each repository that the job can write, and asks for the mounts that go with it.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use fence_core::printable::shown;
use fence_wire::RunId;
use fence_wire::mount_plan::Action;

use super::protect::protect_path;
use super::requests::{By, MountRequest, MountRequests};
use super::scrubber::Scrubber;
use crate::os::directory::Directory;
use crate::os::resolved_path::{ResolvedPath, can_change, real_path};
use crate::sandbox::git::{common_dir, git_dir, is_relocated, tree_of};
use crate::sandbox::git_guard::Guard;

/// Each guard holds a descriptor. The configuration of any further repository is only read-only.
const MAX_CONFIGS: usize = 200;

#[derive(Default)]
pub struct Guarded {
    /// By git directory.
    pub guards: BTreeMap<PathBuf, Guard>,
    /// The configuration files that are now symlinks.
    pub relocated: Vec<PathBuf>,
    /// The hidden files that are marked in an index.
    pub marked: Vec<PathBuf>,
    pub notices: Vec<String>,
}

/// `configs` are the protected configuration files, and `exposure` is the jail without their protection.
/// git must see no change in the directories in `private`, as in hidden ones.
pub fn guard_repositories(
    requests: &mut MountRequests,
    configs: &[PathBuf],
    private: &[PathBuf],
    exposure: &MountRequests,
    run: &RunId,
    scrubber: &Scrubber,
) -> Result<Guarded> {
    let mut guarded = Guarded::default();
    let is_exposed = |directory: &PathBuf| exposure.is_writable(directory) && can_change(directory);
    let is_movable = |config: &&PathBuf| {
        config.ends_with("config")
            && (is_relocated(config) || config.symlink_metadata().is_ok_and(|file| file.is_file()))
    };
    let git_dirs = configs
        .iter()
        .filter(is_movable)
        .flat_map(|config| real_path(&config.with_file_name("")));
    let mut git_dirs = Vec::from_iter(BTreeSet::from_iter(git_dirs.filter(is_exposed)));
    git_dirs.sort_by_key(|directory| directory.iter().count());
    for git_dir in git_dirs.iter().take(MAX_CONFIGS) {
        if let Err(error) = guarded.relocate(requests, git_dir, exposure, run, scrubber) {
            guarded.notices.push(format!(
                "git cannot change its settings in {} during this run: {error:#}",
                shown(git_dir)
            ));
        }
    }
    let mut excludes = BTreeMap::<PathBuf, String>::new();
    for (tree, hidden) in hidden_by_tree(requests, private) {
        let Some(git_dir) = git_dir(&tree)
            .and_then(|dir| dir.canonicalize().ok())
            .filter(is_exposed)
        else {
            continue;
        };
        guarded
            .mark(requests, private, &tree, &git_dir)
            .with_context(|| {
                format!(
                    "cannot keep git from committing the hidden files in {} as empty",
                    shown(&tree)
                )
            })?;
        let patterns = excludes
            .entry(common_dir(&git_dir).canonicalize()?)
            .or_default();
        for path in &hidden {
            let full = tree.join(path);
            if private.contains(&full) {
                guarded.notices.push(format!(
                    "the job has its own version of {}, so its changes there reach neither your files nor git",
                    shown(&full)
                ));
            }
            if private.contains(&full) || !full.is_dir() {
                writeln!(patterns, "/{}", as_pattern(path))?;
            }
        }
    }
    for (common, patterns) in excludes
        .iter()
        .filter(|(common, patterns)| !patterns.is_empty() && is_exposed(common))
    {
        exclude(requests, common, patterns, scrubber).with_context(|| {
            format!(
                "cannot have git ignore hidden files: check {}/info/exclude",
                shown(common)
            )
        })?;
    }
    Ok(guarded)
}

impl Guarded {
    fn guard(&mut self, requests: &mut MountRequests, git_dir: &Path) -> Result<&mut Guard> {
        use std::collections::btree_map::Entry;
        Ok(match self.guards.entry(git_dir.into()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let guard = entry.insert(Guard::enter(git_dir)?);
                protect_path(requests, &guard.path(), MountRequest::ReadOnly(By::Policy));
                guard
            }
        })
    }

    fn relocate(
        &mut self,
        requests: &mut MountRequests,
        git_dir: &Path,
        exposure: &MountRequests,
        run: &RunId,
        scrubber: &Scrubber,
    ) -> Result<()> {
        let config = git_dir.join("config");
        let real = ResolvedPath::of(&config).end;
        self.guard(requests, git_dir)?.relocate_config()?;
        self.relocated.push(config);
        let guard = self.guard(requests, git_dir)?;
        if exposure.is_hidden_by_policy(&real) {
            requests.add(guard.path(), MountRequest::Hidden(By::Policy));
        } else if exposure.is_writable(&real) {
            let source = guard.copy_config(run, scrubber)?.into();
            requests.add(
                guard.path(),
                MountRequest::Replaced(Action::Bind {
                    source,
                    read_only: false,
                }),
            );
        }
        Ok(())
    }

    fn mark(
        &mut self,
        requests: &mut MountRequests,
        private: &[PathBuf],
        tree: &Path,
        git_dir: &Path,
    ) -> Result<()> {
        let view = requests.clone();
        let full = |path: &[u8]| tree.join(OsStr::from_bytes(path));
        let is_hidden = |path: PathBuf| {
            view.is_hidden_by_policy(&path)
                || view.text_at(&path).is_some()
                || private.iter().any(|own| path.starts_with(own))
        };
        let marked = self
            .guard(requests, git_dir)?
            .mark_hidden(|path| is_hidden(full(path)))?;
        self.marked.extend(marked.iter().map(|path| full(path)));
        Ok(())
    }
}

/// The hidden paths that lie in a working tree, relative to the innermost one.
fn hidden_by_tree(
    requests: &MountRequests,
    private: &[PathBuf],
) -> BTreeMap<PathBuf, Vec<PathBuf>> {
    let mut trees = BTreeMap::<PathBuf, Vec<PathBuf>>::new();
    let hidden = (requests.restrictions().into_iter())
        .filter_map(|(path, request)| request.conceals().then_some(path));
    for path in hidden.chain(private.iter().cloned()) {
        if let Some(tree) = tree_of(&path)
            && let Ok(inside) = path.strip_prefix(tree)
            && !inside.starts_with(".git")
        {
            trees.entry(tree.into()).or_default().push(inside.into());
        }
    }
    trees
}

/// Shows the job an `info/exclude` with `patterns` added, so that `git add` leaves those files out.
fn exclude(
    requests: &mut MountRequests,
    common: &Path,
    patterns: &str,
    scrubber: &Scrubber,
) -> Result<()> {
    let info = Directory::open(common)?.subdirectory("info")?;
    if info.join("exclude").symlink_metadata().is_err() {
        info.replace("exclude", b"")?;
    }
    let path = common.join("info/exclude");
    let own = scrubber.redactions().apply(&as_job_sees(requests, &path));
    let text = format!(
        "{}\n# Hidden by fence:\n{patterns}",
        String::from_utf8_lossy(&own)
    );
    // On the name itself. A mount on the file that a link leads to would replace that file.
    if let Some(old) = requests.text_at(&path) {
        requests.remove(&path, &old);
    }
    for directory in ResolvedPath::of(&common.join("info")).directories {
        requests.prevent_rename_if(directory, |it| it.parent().is_some_and(can_change));
    }
    requests.add(path, MountRequest::Text(text));
    Ok(())
}

/// The content of `path` as the job would get it anyway. An earlier job may have made it a link to a
/// hidden file.
fn as_job_sees(requests: &MountRequests, path: &Path) -> Vec<u8> {
    let real = ResolvedPath::of(path).end;
    match requests.text_at(&real) {
        Some(MountRequest::Text(text)) => text.into(),
        _ if requests.is_hidden_by_policy(&real) => Vec::new(),
        _ => (Directory::around(&real).and_then(|(directory, name)| directory.read(name)))
            .unwrap_or_default(),
    }
}

/// A pattern that matches `path`. A byte that cannot be written in one becomes `?`.
fn as_pattern(path: &Path) -> String {
    let piece = |&byte: &u8| match byte {
        b'*' | b'?' | b'[' | b'\\' | b' ' => format!("\\{}", char::from(byte)),
        _ if byte.is_ascii_graphic() => char::from(byte).into(),
        _ => "?".into(),
    };
    let in_chunk = |chunk: std::str::Utf8Chunk| {
        let valid = chunk
            .valid()
            .chars()
            .map(|letter| match u8::try_from(letter) {
                Ok(byte) if byte.is_ascii() => piece(&byte),
                _ => letter.into(),
            });
        String::from_iter(valid.chain(chunk.invalid().iter().map(piece)))
    };
    path.as_os_str()
        .as_bytes()
        .utf8_chunks()
        .map(in_chunk)
        .collect()
}
