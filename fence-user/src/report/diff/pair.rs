//! Changes as git counts them: a file or symlink before and after, and the lines that differ.

use std::collections::HashMap;
use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use sha2::{Digest, Sha256};
use similar::{Algorithm, DiffOp};

use crate::held::{Change, Extent, Sides, Version};

/// A larger file is named, and not shown.
const LARGEST: u64 = 64 << 20;
/// After this long a file's diff is still right, but may be longer than it need be.
const PATIENCE: Duration = Duration::from_secs(2);
/// git calls a file binary if there is a NUL in this many bytes at its start.
const SNIFFED: usize = 8000;

#[derive(Clone, Copy)]
pub struct Side<'a> {
    pub path: &'a Path,
    /// A file or a symlink.
    pub version: &'a Version,
}

pub enum Item<'a> {
    /// At least one side is there. If their paths differ, their contents are equal.
    Pair(Pair<'a>),
    /// A change that git has no patch for.
    Directory(&'a Change),
}

pub struct Pair<'a> {
    pub old: Option<Side<'a>>,
    pub new: Option<Side<'a>>,
}

pub struct Texts {
    pub old: Vec<u8>,
    pub new: Vec<u8>,
}

pub struct Lines<'a> {
    pub old: Vec<&'a [u8]>,
    pub new: Vec<&'a [u8]>,
    pub operations: Vec<DiffOp>,
}

pub fn items<'a>(changes: &[&'a Change], sides: &Sides) -> Vec<Item<'a>> {
    let mut items = Vec::new();
    for &change in changes {
        let side = |version: &'a Version| {
            let path = &change.path;
            let is_blob = matches!(version, Version::File { .. } | Version::Symlink(_));
            (is_blob && change.extent != Extent::Tree).then_some(Side { path, version })
        };
        let old = side(&change.before);
        let new = side(&change.after);
        if old.is_none() && new.is_none() {
            items.push(Item::Directory(change));
        } else if old.is_some() && new.is_some() && change.is_of_type() {
            items.push(Item::Pair(Pair { old, new: None }));
            items.push(Item::Pair(Pair { old: None, new }));
        } else {
            items.push(Item::Pair(Pair { old, new }));
        }
    }
    join_renames(&mut items, sides);
    items
}

/// Makes one pair of a deleted file and an added one with the same content.
fn join_renames(items: &mut Vec<Item>, sides: &Sides) {
    let mut deleted = HashMap::<u64, Vec<usize>>::new();
    for (at, item) in items.iter().enumerate() {
        if let Item::Pair(Pair {
            old: Some(old),
            new: None,
        }) = item
            && let Some(len) = old.file_len()
        {
            deleted.entry(len).or_default().push(at);
        }
    }
    let digest = |side: &Side| {
        let bytes = sides.bytes(side.path, side.version, LARGEST).ok()?;
        Some(Sha256::digest(bytes))
    };
    let mut by_digest = HashMap::<_, Vec<usize>>::new();
    let mut lengths = std::collections::HashSet::new();
    for at in 0..items.len() {
        let Item::Pair(Pair {
            old: None,
            new: Some(new),
        }) = items[at]
        else {
            continue;
        };
        let Some(len) = new.file_len() else {
            continue;
        };
        for from in deleted.remove(&len).into_iter().flatten().rev() {
            if let Item::Pair(Pair { old: Some(old), .. }) = &items[from]
                && let Some(digest) = digest(old)
            {
                by_digest.entry(digest).or_default().push(from);
                lengths.insert(len);
            }
        }
        let from = lengths
            .contains(&len)
            .then(|| by_digest.get_mut(&digest(&new)?)?.pop());
        if let Some(from) = from.flatten()
            && let Item::Pair(source) = &mut items[from]
        {
            let old = source.old.take();
            items[at] = Item::Pair(Pair {
                old,
                new: Some(new),
            });
        }
    }
    items.retain(|item| {
        !matches!(
            item,
            Item::Pair(Pair {
                old: None,
                new: None
            })
        )
    });
}

impl Side<'_> {
    /// `None` for a symlink and for an empty file, which are never taken for renamed.
    fn file_len(&self) -> Option<u64> {
        match self.version {
            Version::File { len: len @ 1.., .. } => Some(*len),
            _ => None,
        }
    }

    pub fn git_mode(&self) -> &'static str {
        match self.version {
            Version::File { mode, .. } if mode & 0o100 == 0 => "100644",
            Version::File { .. } => "100755",
            _ => "120000",
        }
    }
}

impl<'a> Pair<'a> {
    pub fn old_path(&self) -> &'a Path {
        self.old
            .or(self.new)
            .map_or(Path::new(""), |side| side.path)
    }

    pub fn new_path(&self) -> &'a Path {
        self.new.map_or(self.old_path(), |side| side.path)
    }

    pub fn is_rename(&self) -> bool {
        self.old_path() != self.new_path()
    }

    /// Both are empty for a rename.
    pub fn texts(&self, sides: &Sides) -> io::Result<Texts> {
        let read = |side: Option<Side>| match side {
            Some(side) if !self.is_rename() => sides.bytes(side.path, side.version, LARGEST),
            _ => Ok(Vec::new()),
        };
        Ok(Texts {
            old: read(self.old)?,
            new: read(self.new)?,
        })
    }
}

impl Texts {
    /// `None` if either is binary.
    pub fn lines(&self) -> Option<Lines<'_>> {
        let is_binary = |text: &[u8]| text[..text.len().min(SNIFFED)].contains(&0);
        if is_binary(&self.old) || is_binary(&self.new) {
            return None;
        }
        let old = Vec::from_iter(self.old.split_inclusive(|byte| *byte == b'\n'));
        let new = Vec::from_iter(self.new.split_inclusive(|byte| *byte == b'\n'));
        let deadline = Some(Instant::now() + PATIENCE);
        let operations =
            similar::capture_diff_slices_deadline(Algorithm::Myers, &old, &new, deadline);
        Some(Lines {
            old,
            new,
            operations,
        })
    }
}
