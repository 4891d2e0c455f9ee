//! What the keeper is told of each restricted path: why it is restricted, and what covers it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use fence_wire::warden::Cover;
use serde::{Deserialize, Serialize};

use crate::held::path_text;
use crate::sandbox::search::protected_paths::Kind;

#[derive(Default)]
pub struct Holdings {
    pub followed: BTreeMap<PathBuf, Followed>,
    /// What no copy may have: all that is hidden, and what has a mount of its own.
    pub left_out: BTreeSet<PathBuf>,
}

/// A path whose changes the warden reports.
#[derive(Clone)]
pub struct Followed {
    /// `None` if what the user makes there is not protected for that alone.
    pub protection: Option<Protection>,
    pub cover: Option<Cover>,
    pub copy: Copy,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Copy {
    None,
    /// The job has it in place of the user's.
    Mounted,
    /// It only keeps the user's version, for undoing a change to the real one.
    Spare,
}

impl Followed {
    pub const WATCHED: Self = Self {
        protection: None,
        cover: None,
        copy: Copy::None,
    };
}

/// Why a path is kept from the job. If there are two reasons, the one that is declared later counts.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Protection {
    /// It is one of fence's own files, which fence may be writing.
    Own,
    /// As [`Self::Executed`], in this linked worktree. It has no mount, so that the job can remove that.
    InWorktree(#[serde(with = "path_text")] PathBuf),
    /// Other programs execute it. The job gets a copy to change.
    Executed,
    /// It says what they execute: a symlink, or git's configuration or one of its pointers.
    Pointer,
    /// A `read_only` rule names it.
    Ruled,
    Hidden,
}

impl Protection {
    pub fn of(kind: &Kind) -> Self {
        match kind {
            Kind::Listed(_) | Kind::GitHooks | Kind::Referenced => Self::Executed,
            Kind::GitConfig | Kind::GitLink(_) => Self::Pointer,
            Kind::Locked => Self::Ruled,
        }
    }

    pub fn is_executed(&self) -> bool {
        matches!(self, Self::InWorktree(_) | Self::Executed | Self::Pointer)
    }

    pub fn worktree(&self) -> Option<&Path> {
        match self {
            Self::InWorktree(tree) => Some(tree),
            _ => None,
        }
    }
}
