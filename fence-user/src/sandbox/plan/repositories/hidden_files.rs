//! Keeps the job's git from recording a hidden file as empty, deleted or new.
//!
//! The git check marks the tracked ones in an index of the job's. The job's `info/exclude` leaves out the
//! untracked ones. For a git that the check does not stand in for, a filter yields a tracked one's content.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use fence_core::printable::shown;
use fence_core::warning::Warning;
use fence_wire::jail::git_check::Hidden;

use super::guarded::GuardedRepository;
use crate::git::{self, Placeholder};
use crate::held::git::as_pattern;
use crate::os::directory::Directory;
use crate::os::resolved_path::ResolvedPath;
use crate::sandbox::plan::credentials::Concealment;
use crate::sandbox::plan::protect::keep_in_place;
use crate::sandbox::plan::requests::{By, MountRequest, MountRequests};

/// Added to the job's copy of the configuration.
pub const HIDDEN_FILTER: &str = "
[filter \"fence-hidden\"]
\tclean = git cat-file blob :0:%f
\tsmudge = cat
\trequired = true
";

#[derive(Clone)]
pub struct WorkingTree {
    pub path: PathBuf,
    pub git_dir: PathBuf,
}

#[derive(Default)]
pub struct HiddenFiles {
    pub hidden: Hidden,
    pub trees: Vec<WorkingTree>,
    /// By the git directory that the worktrees share.
    rules: BTreeMap<PathBuf, Rules>,
}

/// Lines for the files in `info`.
#[derive(Default)]
struct Rules {
    exclude: String,
    attributes: String,
}

pub fn find(
    requests: &mut MountRequests,
    private: &[PathBuf],
    is_exposed: &dyn Fn(&Path) -> bool,
    warnings: &mut Vec<Warning>,
) -> Result<HiddenFiles> {
    let mut found = HiddenFiles::default();
    for (tree, paths) in hidden_by_tree(requests, private) {
        let full_paths = paths.iter().map(|path| tree.join(path).into());
        found.hidden.paths.extend(full_paths);
        let git_dir = git::git_dir(&tree).and_then(|dir| dir.canonicalize().ok());
        let Some(git_dir) = git_dir.filter(|git_dir| is_exposed(git_dir)) else {
            continue;
        };
        let common = git::common_dir(&git_dir).canonicalize()?;
        let mut unused = Rules::default();
        let rules = if is_exposed(&common) {
            found.rules.entry(common).or_default()
        } else {
            &mut unused
        };
        for path in &paths {
            let full = tree.join(path);
            let pattern = as_pattern(path);
            if private.contains(&full) {
                warnings.push(Warning::Notice(format!(
                    "the job has its own version of {}, so its changes there reach neither your files nor git",
                    shown(&full)
                )));
                writeln!(rules.exclude, "/{pattern}")?;
            } else if !requests.mount_points.will_be_directory(&full) {
                writeln!(rules.exclude, "/{pattern}")?;
                let quoted = pattern.replace('\\', "\\\\").replace('"', "\\\"");
                writeln!(
                    rules.attributes,
                    "\"/{quoted}\" filter=fence-hidden -text -ident"
                )?;
            }
        }
        found.trees.push(WorkingTree {
            path: tree,
            git_dir,
        });
    }
    if !found.hidden.paths.is_empty() {
        let is_unhidden = |path: &&PathBuf| requests.has(path, &MountRequest::Visible(By::Policy));
        let unhidden = requests.paths.keys().filter(is_unhidden);
        let shown = unhidden.filter(|path| !requests.is_hidden_by_policy(path));
        found.hidden.except = shown.map(Into::into).collect();
    }
    Ok(found)
}

impl HiddenFiles {
    /// Returns the git directories in which the job has its own `info/exclude`.
    pub fn request_rules(
        &self,
        requests: &mut MountRequests,
        guarded: &mut [GuardedRepository],
        credentials: &Concealment,
    ) -> Result<Vec<PathBuf>> {
        let mut git_dirs = Vec::new();
        for (common, rules) in self.rules.iter().filter(|(_, it)| !it.exclude.is_empty()) {
            let mut request = |name, lines| {
                request_lines(requests, common, name, lines, credentials)
                    .with_context(|| cannot_exclude(common))
            };
            request("exclude", &rules.exclude)?;
            let mut with_copy = guarded.iter_mut().filter(|it| it.job_gets_copy);
            if !rules.attributes.is_empty()
                && let Some(repository) = with_copy.find(|it| it.git_dir == *common)
            {
                request("attributes", &rules.attributes)?;
                repository.has_hidden_files = true;
                let placeholder = (common.clone(), Placeholder::ATTRIBUTES);
                repository.placeholders.push(placeholder);
            }
            git_dirs.push(common.clone());
        }
        Ok(git_dirs)
    }
}

pub fn cannot_exclude(git_dir: &Path) -> String {
    format!(
        "cannot have git ignore hidden files: check {}/info",
        shown(git_dir)
    )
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

/// Shows the job the file `name` in `info` with `lines` added.
fn request_lines(
    requests: &mut MountRequests,
    common: &Path,
    name: &str,
    lines: &str,
    credentials: &Concealment,
) -> Result<()> {
    let info = common.join("info");
    if let Ok(file) = info.symlink_metadata() {
        ensure!(file.is_dir(), "{} is not a directory", shown(&info));
    }
    let path = info.join(name);
    let users = as_job_sees(requests, &path, credentials);
    let users = credentials.scrubber.redactions().apply(&users);
    let text = format!(
        "{}\n# Hidden by fence:\n{lines}",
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
