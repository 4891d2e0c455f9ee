//! A policy's rules on files and Unix sockets, and the syntax of their paths.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::path::{Component, Path, PathBuf};

use super::context::Context;
use super::error::{PolicyError, policy_error, printable, quoted};

/// Linux's `PATH_MAX`.
const MAX_PATH: usize = 4096;

/// Where a job may write, from the loosest mode to the strictest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "internals", derive(clap::ValueEnum))]
#[cfg_attr(
    test,
    derive(schemars::JsonSchema),
    schemars(rename_all = "kebab-case")
)]
pub enum FileMode {
    /// Wherever the user may, but for fence's own files
    #[default]
    Host,
    /// In the project, the temporary directory and `write` paths
    Workspace,
    /// In the temporary directory and `write` paths
    ReadOnly,
}

/// The file rules in force. Every path is absolute, and need not exist.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Files {
    pub mode: FileMode,
    pub write: Vec<PathBuf>,
    /// Beats `write`.
    pub read_only: Vec<PathBuf>,
    pub hide: Vec<PathBuf>,
    /// Beats `hide`.
    pub reveal: Vec<PathBuf>,
    pub tmp_write: bool,
    pub protect_git: bool,
}

/// A Unix socket of the host that the job may use.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum SocketRule {
    Path(PathBuf),
    /// The name, without its leading NUL.
    Abstract(Vec<u8>),
}

/// A path in a policy. It is shown as written, so that a project cannot have a secret printed by
/// naming its variable.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PolicyPath {
    pub(super) written: String,
    /// Absolute; none if it uses a variable that is not set.
    pub(super) path: Option<PathBuf>,
}

impl PolicyPath {
    /// Expands `~`, `$NAME` and `${NAME}`, and starts a relative path at `base`.
    pub(super) fn new(
        written: String,
        base: &Path,
        context: &Context,
    ) -> Result<Self, PolicyError> {
        if written.is_empty() || written.contains('\0') {
            return Err(policy_error!(
                "{} is not a path; name a file or a directory",
                quoted(&written)
            ));
        }
        let path = expand(&written, context)?.map(|path| normalize(&base.join(path)));
        Ok(Self { written, path })
    }

    pub(super) fn as_socket(&self) -> Option<SocketRule> {
        match self.written.strip_prefix('@') {
            Some(name) => Some(SocketRule::Abstract(name.into())),
            None => self.path.clone().map(SocketRule::Path),
        }
    }
}

fn expand(written: &str, context: &Context) -> Result<Option<OsString>, PolicyError> {
    let (mut path, mut rest) = match (written.strip_prefix('~'), &context.home) {
        (None, _) => (OsString::new(), written),
        (Some(rest), _) if !rest.is_empty() && !rest.starts_with('/') => {
            return Err(policy_error!(
                "{} names another user's home; write the path in full",
                quoted(written)
            ));
        }
        (Some(rest), Some(home)) => (home.into(), rest),
        (Some(_), None) => return Ok(None),
    };
    while let Some((before, after)) = rest.split_once('$') {
        path.push(before);
        let in_name = |c: char| c.is_ascii_alphanumeric() || c == '_';
        let name;
        (name, rest) = match after.strip_prefix('{') {
            Some(braced) => braced
                .split_once('}')
                .filter(|(name, _)| name.chars().all(in_name))
                .ok_or_else(|| {
                    policy_error!(
                        "{} has a malformed variable; write $NAME or ${{NAME}}",
                        quoted(written)
                    )
                })?,
            None => after.split_at(after.find(|c| !in_name(c)).unwrap_or(after.len())),
        };
        match context.variable(name) {
            _ if name.is_empty() => path.push(OsStr::new("$")),
            Some(value) => path.push(value),
            None => return Ok(None),
        }
        if path.len() > MAX_PATH {
            return Err(policy_error!(
                "{} is too long for a path; shorten it",
                quoted(written)
            ));
        }
    }
    path.push(rest);
    Ok(Some(path))
}

/// Takes `.` and `..` out of an absolute path, without looking at the disk.
pub(super) fn normalize(path: &Path) -> PathBuf {
    let mut normal = PathBuf::new();
    for component in path.components() {
        if component == Component::ParentDir {
            normal.pop();
        } else {
            normal.push(component);
        }
    }
    normal
}

impl Default for Files {
    fn default() -> Self {
        Self {
            mode: FileMode::default(),
            write: Vec::new(),
            read_only: Vec::new(),
            hide: Vec::new(),
            reveal: Vec::new(),
            tmp_write: true,
            protect_git: true,
        }
    }
}

impl fmt::Display for FileMode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Host => "host",
            Self::Workspace => "workspace",
            Self::ReadOnly => "read-only",
        })
    }
}

impl fmt::Display for PolicyPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&printable(&self.written))
    }
}
