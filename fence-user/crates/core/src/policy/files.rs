//! A policy's rules on files and Unix sockets.

use std::fmt;
use std::path::PathBuf;

use super::path_pattern::PathPattern;
use super::policy_path::PolicyPath;

/// Where a job may write, from the loosest mode to the strictest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "clap", derive(clap::ValueEnum))]
#[cfg_attr(
    test,
    derive(schemars::JsonSchema),
    schemars(rename_all = "kebab-case")
)]
pub enum FileMode {
    /// Wherever the user may, except in fence's own files
    Host,
    /// In the project, the temporary directory and `write` paths
    #[default]
    Workspace,
    /// In its own copy of the project, its own temporary directory and `write` paths
    Copy,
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
    /// Beats `hide`. Only another tool's file can ask for this.
    pub unhide: Vec<PathBuf>,
    /// The credentials that the job gets although their service is off the list. `hide` beats it.
    pub reveal: Vec<PathBuf>,
    /// Rules whose matches belong in the lists above, once a search has found them.
    pub patterns: Vec<FilePattern>,
    pub tmp_write: bool,
    pub protect_git: bool,
}

/// Which of the lists of [`Files`] a rule is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PathAccess {
    Write,
    ReadOnly,
    Hide,
    Unhide,
    Reveal,
}

/// A file rule with wildcards.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FilePattern {
    pub access: PathAccess,
    pub pattern: PathPattern,
    /// The `!` entries that followed it.
    pub except: Vec<PathPattern>,
    /// The path that it spells if its wildcards are taken as text.
    pub literal: PathBuf,
    /// As written, and safe to print.
    pub shown: String,
}

/// A Unix socket of the host that the job may use.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum SocketRule {
    Path(PathBuf),
    /// The name, without its leading NUL.
    Abstract(Vec<u8>),
}

impl FileMode {
    pub const ALL: [Self; 4] = [Self::Host, Self::Workspace, Self::Copy, Self::ReadOnly];

    /// Whether the job can write only where the mode or a rule says.
    pub fn is_confined(self) -> bool {
        self != Self::Host
    }

    /// Whether the job writes the user's own project, in which the protected list must be guarded.
    pub fn guards_project(self) -> bool {
        self == Self::Workspace
    }

    /// Whether the job has a project and a temporary directory of its own, in place of the user's.
    pub fn copies_project(self) -> bool {
        self == Self::Copy
    }

    /// Whether the mode is for work on a project: the job is confined, but can write at the project's
    /// path and has its own version of the home's caches.
    pub fn is_for_project_work(self) -> bool {
        matches!(self, Self::Workspace | Self::Copy)
    }
}

impl PathAccess {
    pub fn restricts(self) -> bool {
        matches!(self, Self::ReadOnly | Self::Hide)
    }
}

impl Files {
    pub fn list_mut(&mut self, access: PathAccess) -> &mut Vec<PathBuf> {
        match access {
            PathAccess::Write => &mut self.write,
            PathAccess::ReadOnly => &mut self.read_only,
            PathAccess::Hide => &mut self.hide,
            PathAccess::Unhide => &mut self.unhide,
            PathAccess::Reveal => &mut self.reveal,
        }
    }

    pub(super) fn hides_anything(&self) -> bool {
        let hides = |rule: &FilePattern| rule.access == PathAccess::Hide;
        !self.hide.is_empty() || self.patterns.iter().any(hides)
    }

    pub(super) fn add(&mut self, access: PathAccess, place: &PolicyPath) {
        let Some(path) = place.path.clone() else {
            return;
        };
        match place.pattern.clone() {
            Some(pattern) => self.patterns.push(FilePattern {
                access,
                pattern,
                except: place
                    .except
                    .iter()
                    .flat_map(|it| it.pattern.clone())
                    .collect(),
                literal: path,
                shown: place.to_string(),
            }),
            None => self.list_mut(access).push(path),
        }
    }
}

impl PolicyPath {
    pub(super) fn as_socket(&self) -> Option<SocketRule> {
        match self.written.strip_prefix('@') {
            Some(name) => Some(SocketRule::Abstract(name.into())),
            None => self.path.clone().map(SocketRule::Path),
        }
    }
}

impl Default for Files {
    fn default() -> Self {
        Self {
            mode: FileMode::default(),
            write: Vec::new(),
            read_only: Vec::new(),
            hide: Vec::new(),
            unhide: Vec::new(),
            reveal: Vec::new(),
            patterns: Vec::new(),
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
            Self::Copy => "copy",
            Self::ReadOnly => "read-only",
        })
    }
}
