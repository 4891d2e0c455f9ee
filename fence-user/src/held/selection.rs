//! The paths that a user names after `--`, and the changes that they stand for.

use std::path::{Path, PathBuf};

use super::change::{Change, Extent};

/// Absolute paths. With none, every ordinary change is meant.
#[derive(Default)]
pub struct Selection(pub Vec<PathBuf>);

impl Selection {
    /// Whether `path` is at or below a named path, or none is named.
    pub fn covers(&self, path: &Path) -> bool {
        self.0.is_empty() || self.0.iter().any(|named| path.starts_with(named))
    }

    /// Whether `directory`, or something in it, is named.
    pub fn names_within(&self, directory: &Path) -> bool {
        self.0.iter().any(|named| named.starts_with(directory))
    }

    /// Whether the change is to be applied. Naming a directory does not name the protected and ignored
    /// paths in it, except for `.claude`, which holds little else.
    pub fn takes(&self, change: &Change) -> bool {
        match change.class.root() {
            Some(root) => self.names(&change.path, root),
            None => self.covers(&change.path),
        }
    }

    /// Whether `path` is named, given that it is protected or ignored as a part of `root`.
    pub fn names(&self, path: &Path, root: &Path) -> bool {
        let widest = root.parent().filter(|it| it.ends_with(".claude"));
        let is_named =
            |named: &PathBuf| named.starts_with(widest.unwrap_or(root)) && path.starts_with(named);
        self.0.iter().any(is_named)
    }

    /// Splits `sorted` into the changes to apply, with the directories that they need, and the rest.
    pub fn split<'a>(&self, sorted: &'a [Change]) -> Split<'a> {
        let mut split = Split::default();
        for change in sorted.iter().rev() {
            let next = split.taken.last();
            let holds_taken = next.is_some_and(|next| next.path.starts_with(&change.path));
            let is_needed = change.after.is_directory() && !change.before.is_directory();
            let is_taken = match change.extent {
                Extent::Implied => holds_taken,
                Extent::Itself => self.takes(change) || holds_taken && is_needed,
                Extent::Tree => false,
            };
            if is_taken {
                split.taken.push(change);
            } else if change.extent != Extent::Implied {
                split.left.push(change);
            }
        }
        split.taken.reverse();
        split.left.reverse();
        split
    }
}

/// Both are sorted.
#[derive(Default)]
pub struct Split<'a> {
    pub taken: Vec<&'a Change>,
    pub left: Vec<&'a Change>,
}
