//! The writes and Unix sockets that the jail refused.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::command::CommandLine;

/// One command's refused attempts on one path. They are not denials.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RefusedPath {
    pub kind: PathKind,
    /// Absolute, or `@name` for an abstract socket.
    pub path: String,
    pub command: CommandLine,
    pub count: u64,
    /// The command created, removed or renamed the path, which is a write to its directory.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub needs_directory: bool,
    /// Present if the path was closed on purpose, and not just missing from the policy.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restriction: Option<Restriction>,
}

/// What was attempted. An open set: later releases may add values.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum PathKind {
    /// Changing a file or a directory.
    Write,
    /// Connecting or sending to a Unix socket of the host.
    Socket,
    /// A value from a later release.
    #[serde(untagged)]
    Other(String),
}

/// Why a path is closed. An open set: later releases may add values.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Restriction {
    /// The policy or the jail hides it.
    Hidden,
    /// The policy lists it under `read_only`.
    ReadOnly,
    /// It is a protected path, a system path or one of fence's own files.
    Protected,
    /// A value from a later release.
    #[serde(untagged)]
    Other(String),
}

/// Refusals with equal keys are merged into one row.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct PathKey {
    kind: PathKind,
    path: String,
    command: CommandLine,
}

impl RefusedPath {
    pub(super) fn key(&self) -> PathKey {
        PathKey {
            kind: self.kind.clone(),
            path: self.path.clone(),
            command: self.command.clone(),
        }
    }

    /// Adds further refusals with the same key.
    pub(super) fn absorb(&mut self, more: &Self) {
        self.count = self.count.saturating_add(more.count);
        self.needs_directory |= more.needs_directory;
    }

    /// `write` or `socket`, and the restriction if there is one.
    pub fn label(&self) -> String {
        let kind = match &self.kind {
            PathKind::Write => "write",
            PathKind::Socket => "socket",
            PathKind::Other(kind) => kind,
        };
        match &self.restriction {
            Some(restriction) => format!("{kind}, {}", restriction.words()),
            None => kind.into(),
        }
    }
}

impl Restriction {
    pub fn words(&self) -> &str {
        match self {
            Self::Hidden => "hidden",
            Self::ReadOnly => "read-only by policy",
            Self::Protected => "protected",
            Self::Other(words) => words,
        }
    }
}
