//! Finds a repository's directories and configuration by reading its files. git is never run.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use fence_core::policy::Context;

use super::config::Settings;
use crate::os::resolved_path::{ResolvedPath, location};

const MAX_FILE: u64 = 4 << 20;
const PATH_KEYS: [&str; 4] = [
    "core.hookspath",
    "core.worktree",
    "include.path",
    "includeif.path",
];

/// The paths set in git configuration files. All values are kept, not only the one git would use.
#[derive(Clone, Default)]
pub struct Config {
    /// The files themselves, and those that they include under any condition.
    pub files: Vec<PathBuf>,
    /// Values of `core.hooksPath`. A relative path is relative to the working tree.
    pub hooks: Vec<PathBuf>,
    /// `core.worktree`, relative to the git directory.
    pub worktree: Option<PathBuf>,
}

impl Config {
    /// Reads the system-wide and per-user configuration.
    pub fn global(context: &Context) -> Self {
        let home = context.home.as_deref();
        let set = |name| context.variable(name).map(PathBuf::from);
        let files = [
            Some("/etc/gitconfig".into()),
            set("GIT_CONFIG_SYSTEM"),
            set("GIT_CONFIG_GLOBAL"),
            set("XDG_CONFIG_HOME").map(|dir| dir.join("git/config")),
            home.map(|home| home.join(".config/git/config")),
            home.map(|home| home.join(".gitconfig")),
        ];
        Self::read(files.into_iter().flatten().collect(), home)
    }

    pub fn of_repository(git_dir: &Path, home: Option<&Path>) -> Self {
        let files = vec![
            common_dir(git_dir).join("config"),
            git_dir.join("config.worktree"),
        ];
        Self::read(files, home)
    }

    /// All the settings in its files.
    pub fn settings(&self) -> Settings {
        let mut all = Settings::default();
        for text in self.files.iter().filter_map(|file| read(file)) {
            all.extend(Settings::parse(&text).unwrap_or_default());
        }
        all
    }

    fn read(mut files: Vec<PathBuf>, home: Option<&Path>) -> Self {
        let mut config = Self::default();
        let mut followed = BTreeSet::new();
        while let Some(file) = files.pop() {
            let mut settings = path_settings(&read(&file).unwrap_or_default());
            // Files may include each other.
            if !settings.is_empty() && !followed.insert(location(&file)) {
                settings.clear();
            }
            for (key, value) in settings {
                let written = Path::new(OsStr::from_bytes(&value));
                let path = match (written.strip_prefix("~"), home) {
                    (Ok(rest), Some(home)) => home.join(rest),
                    _ => written.into(),
                };
                match key {
                    _ if value.is_empty() => {}
                    "core.hookspath" => config.hooks.push(path),
                    "core.worktree" => config.worktree = Some(path),
                    "include.path" | "includeif.path" => {
                        files.push(file.with_file_name("").join(path))
                    }
                    _ => {}
                }
            }
            config.files.push(file);
        }
        config
    }
}

/// The innermost working tree that `path` is in.
pub fn tree_of(path: &Path) -> Option<&Path> {
    path.ancestors()
        .skip(1)
        .find(|above| above.join(".git").exists())
}

/// The git directory of the working tree `tree`: its `.git`, or where that file points.
pub fn git_dir(tree: &Path) -> Option<PathBuf> {
    let git = tree.join(".git");
    if git.is_dir() {
        Some(git)
    } else {
        pointer(&git, "gitdir: ", tree)
    }
}

/// The directory with a linked worktree's shared objects, hooks and configuration. For any other
/// repository, `git_dir` itself.
pub fn common_dir(git_dir: &Path) -> PathBuf {
    pointer(&git_dir.join("commondir"), "", git_dir).unwrap_or_else(|| git_dir.into())
}

/// The working tree that a linked worktree's or a submodule's `git_dir` says it belongs to.
pub fn claimed_tree(git_dir: &Path, config: &Config) -> Option<PathBuf> {
    let linked = pointer(&git_dir.join("gitdir"), "", git_dir);
    let tree = linked.and_then(|git| Some(git.parent()?.to_owned()));
    let tree = tree.or_else(|| Some(git_dir.join(config.worktree.as_ref()?)))?;
    tree.canonicalize().ok()
}

/// The directory that git writes to for `tree`, provided that it points back to `tree`. A job can
/// write a `.git` file, so that file alone must not make another directory writable.
pub fn verified_common_dir(tree: &Path) -> Option<PathBuf> {
    let own = git_dir(tree)?.canonicalize().ok()?;
    let common = common_dir(&own).canonicalize().ok()?;
    let is_part = own == common || own.parent() == Some(&common.join("worktrees"));
    let is_repository = common.join("HEAD").is_file() && common.join("objects").is_dir();
    let claimed = claimed_tree(&own, &Config::of_repository(&own, None))?;
    (is_part && is_repository && claimed == tree).then_some(common)
}

/// The working tree of the linked worktree that `path` belongs to, by lying in that tree or in its git
/// directory. Never the project, which a job cannot remove.
pub fn removable_worktree(path: &Path, project: &Path) -> Option<PathBuf> {
    let is_linked = |git_dir: &Path| {
        git_dir.parent().is_some_and(|it| it.ends_with("worktrees"))
            && git_dir.join("commondir").is_file()
    };
    let directory = path.parent()?;
    let tree = if is_linked(directory) {
        let git = pointer(&directory.join("gitdir"), "", directory)?;
        git.parent()?.to_owned()
    } else {
        let mut trees = directory.ancestors().take_while(|it| *it != project);
        let tree = trees.find(|above| above.join(".git").exists())?;
        is_linked(&git_dir(tree)?).then(|| tree.to_owned())?
    };
    (!project.starts_with(&tree)).then_some(tree)
}

/// Reads the path that follows `prefix` in `file`. A relative path is resolved against `base`.
fn pointer(file: &Path, prefix: &str, base: &Path) -> Option<PathBuf> {
    let text = read(file)?;
    let path = base.join(OsStr::from_bytes(
        text.strip_prefix(prefix.as_bytes())?.trim_ascii_end(),
    ));
    // If the path has symlinks, return it unresolved, so that the symlinks get protected too.
    let resolved = ResolvedPath::of(&path);
    Some(if resolved.links.is_empty() {
        resolved.end
    } else {
        path
    })
}

/// Reads only a regular file, without blocking: a job may have left a FIFO or a device at `path`.
pub fn read(path: &Path) -> Option<Vec<u8>> {
    if !path.is_file() {
        return None;
    }
    let file = File::options()
        .read(true)
        .custom_flags(libc::O_NONBLOCK)
        .open(path)
        .ok()?;
    let mut text = Vec::new();
    file.take(MAX_FILE).read_to_end(&mut text).ok()?;
    Some(text)
}

/// Each of [`PATH_KEYS`] with each of its values, in any subsection. git refuses a file that does not
/// parse, so nothing in such a file takes effect.
fn path_settings(text: &[u8]) -> Vec<(&'static str, Vec<u8>)> {
    // Most files have none of them. A key's name can be neither quoted nor split.
    let lower = text.to_ascii_lowercase();
    let mut names = PATH_KEYS.iter().filter_map(|key| key.split_once('.'));
    if !names.any(|(_, name)| lower.contains_str(name)) {
        return Vec::new();
    }
    let parsed = gix_config::File::from_bytes_no_includes(
        text,
        gix_config::file::Metadata::api(),
        Default::default(),
    );
    let mut found = Vec::new();
    for section in parsed.iter().flat_map(gix_config::File::sections) {
        for key in PATH_KEYS {
            if let Some((wanted, name)) = key.split_once('.')
                && section
                    .header()
                    .name()
                    .eq_ignore_ascii_case(wanted.as_bytes())
            {
                found.extend(
                    section
                        .values(name)
                        .into_iter()
                        .map(|value| (key, value.into())),
                );
            }
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_are_read_in_each_of_gits_spellings() {
        let text = "\u{feff}# [x] y = z\r\n[Core] HooksPath=\"my #\"ho\\\r\noks ; note\r\n\tbare\n\
                    [includeIf \"gitdir:a]\\\"/\"]\n  path = ../x\\\\y\n";
        let expected = [
            ("core.hookspath", "my #hooks"),
            ("includeif.path", "../x\\y"),
        ];
        assert_eq!(
            path_settings(text.as_bytes()),
            expected.map(|(key, value)| (key, value.as_bytes().to_vec()))
        );
    }
}
