//! What a job changed in a copy of its own, and the user has yet to apply.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::caps;
use crate::printable::shorten;

/// A path that the job changed in its own copy.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HeldChange {
    /// Absolute. It ends in `/` if it stands for all the changes in a directory.
    pub path: String,
    pub change: ChangeKind,
    /// Other programs execute it, so `fence apply` takes it only when it is named.
    pub protected: bool,
    /// git ignores it, so `fence apply` takes it only when it is named.
    #[serde(default)]
    pub ignored: bool,
}

/// An open set: later releases may add values.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ChangeKind {
    Added,
    Modified,
    Deleted,
    /// A value from a later release.
    #[serde(untagged)]
    Other(String),
}

/// What waits for review when a run ends.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Waiting {
    /// As many as a receipt has room for: the protected first, and the ignored last.
    pub first: Vec<HeldChange>,
    pub paths: usize,
    pub protected: usize,
    pub ignored: usize,
    /// The user asked for a copy of the project, and so expects changes to be held.
    pub is_copy: bool,
}

impl Waiting {
    pub fn of(mut all: Vec<HeldChange>, is_copy: bool) -> Self {
        let paths = all.len();
        let protected = all.iter().filter(|it| it.protected).count();
        let ignored = all.iter().filter(|it| it.ignored).count();
        all.sort_by_key(|it| (!it.protected, it.ignored));
        all.truncate(caps::ENTRIES);
        for change in &mut all {
            change.path = shorten(&change.path, caps::NAME).into_owned();
        }
        Self {
            first: all,
            paths,
            protected,
            ignored,
            is_copy,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.paths == 0
    }
}

impl fmt::Display for ChangeKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Added => "added",
            Self::Modified => "modified",
            Self::Deleted => "deleted",
            Self::Other(word) => word,
        })
    }
}
