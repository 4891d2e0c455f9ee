//! Where git keeps a repository's parts, read from its files. git itself is never run.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use super::protect::ResolvedPath;
use crate::policy::Context;

const MAX_FILE: u64 = 4 << 20;
const MAX_CONFIG_FILES: usize = 64;

/// What configuration files say of paths. Every value counts, whichever of them git would pick.
#[derive(Clone, Default)]
pub struct Config {
    /// The files themselves, and those that they include under any condition.
    pub files: Vec<PathBuf>,
    /// A relative one starts at the working tree.
    pub hooks: Vec<PathBuf>,
    /// Relative to the git directory.
    pub worktree: Option<PathBuf>,
}

impl Config {
    /// The system's and the user's.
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

    fn read(mut files: Vec<PathBuf>, home: Option<&Path>) -> Self {
        let mut config = Self::default();
        while let Some(file) = files
            .pop()
            .filter(|_| config.files.len() < MAX_CONFIG_FILES)
        {
            for (key, value) in settings(&read(&file).unwrap_or_default()) {
                let written = Path::new(OsStr::from_bytes(&value));
                let path = match (written.strip_prefix("~"), home) {
                    (Ok(rest), Some(home)) => home.join(rest),
                    _ => written.into(),
                };
                match key.as_str() {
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

/// The git directory of the working tree `tree`: its `.git`, or where that file points.
pub fn git_dir(tree: &Path) -> Option<PathBuf> {
    let git = tree.join(".git");
    match git.is_dir() {
        true => Some(git),
        false => pointer(&git, "gitdir: ", tree),
    }
}

/// Where a linked worktree shares its objects, hooks and configuration; else `git_dir` itself.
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

/// The folder that git writes to for `tree`, if that folder names `tree` in return. A job can write
/// a `.git` file, so the word of that file alone must open nothing.
pub fn vouched_storage(tree: &Path) -> Option<PathBuf> {
    let own = git_dir(tree)?.canonicalize().ok()?;
    let common = common_dir(&own).canonicalize().ok()?;
    let is_part = own == common || own.parent() == Some(&common.join("worktrees"));
    let is_repository = common.join("HEAD").is_file() && common.join("objects").is_dir();
    let claimed = claimed_tree(&own, &Config::of_repository(&own, None))?;
    (is_part && is_repository && claimed == tree).then_some(common)
}

/// The path that `file` holds after `prefix`, starting at `base`.
fn pointer(file: &Path, prefix: &str, base: &Path) -> Option<PathBuf> {
    let text = read(file)?;
    let path = base.join(OsStr::from_bytes(
        text.strip_prefix(prefix.as_bytes())?.trim_ascii_end(),
    ));
    // A route's links stay in the path, so that they are held as well.
    let resolved = ResolvedPath::of(&path);
    Some(if resolved.links.is_empty() {
        resolved.end
    } else {
        path
    })
}

/// A job may have left a pipe or a device under any name.
fn read(path: &Path) -> Option<Vec<u8>> {
    path.is_file().then_some(())?;
    let file = File::options()
        .read(true)
        .custom_flags(libc::O_NONBLOCK)
        .open(path)
        .ok()?;
    let mut text = Vec::new();
    file.take(MAX_FILE).read_to_end(&mut text).ok()?;
    Some(text)
}

/// Each `section.name`, in lower case and without its subsection, and its value.
fn settings(text: &[u8]) -> Vec<(String, Vec<u8>)> {
    let mut rest = text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(text);
    let (mut section, mut found) = (String::new(), Vec::new());
    loop {
        rest = rest.trim_ascii_start();
        match rest {
            [] => return found,
            [b'[', after @ ..] => {
                rest = after;
                section = word(&mut rest);
                value(&mut rest, b']');
            }
            _ => {
                let name = word(&mut rest);
                if let Some(setting) = value(&mut rest, b'\n').strip_prefix(b"=") {
                    found.push((
                        format!("{section}.{name}"),
                        setting.trim_ascii_start().into(),
                    ));
                }
            }
        }
    }
}

fn word(rest: &mut &[u8]) -> String {
    let in_word = |byte: &&u8| byte.is_ascii_alphanumeric() || **byte == b'-';
    let word;
    (word, *rest) = rest.split_at(rest.iter().take_while(in_word).count());
    String::from_utf8_lossy(word).to_ascii_lowercase()
}

/// Reads up to `end` or the end of the line, without quotes, escapes and comment.
fn value(rest: &mut &[u8], end: u8) -> Vec<u8> {
    let (mut value, mut quoted, mut comment) = (Vec::new(), false, false);
    while let Some(&byte) = rest.split_off_first() {
        match byte {
            b'\n' => break,
            _ if comment => {}
            _ if byte == end && !quoted => break,
            b'"' => quoted = !quoted,
            b'#' | b';' if !quoted => comment = true,
            b'\\' => {
                *rest = rest.strip_prefix(b"\r").unwrap_or(rest);
                match rest.split_off_first() {
                    None | Some(b'\n') => {}
                    Some(b'n') => value.push(b'\n'),
                    Some(b't') => value.push(b'\t'),
                    Some(&other) => value.push(other),
                }
            }
            _ => value.push(byte),
        }
    }
    value.trim_ascii().into()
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
            settings(text.as_bytes()),
            expected.map(|(key, value)| (key.to_owned(), value.as_bytes().to_vec()))
        );
    }
}
