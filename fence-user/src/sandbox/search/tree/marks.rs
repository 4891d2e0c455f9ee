//! Which of the names that the search looks for a directory has.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::LazyLock;

use bytemuck::{Pod, Zeroable};

use crate::sandbox::search::dotenv;
use crate::sandbox::search::protected_list;

/// The names that tell a working tree and a git directory.
const OF_GIT: [&str; 5] = [".git", "HEAD", "commondir", "objects", "refs"];

/// Past this many entries, listing a directory takes longer than asking it for each name.
const SHORT_LISTING: usize = 256;

/// Each name has the bit of its place here. Of a protected path, this is the first component.
pub(super) static NAMES: LazyLock<Vec<&str>> = LazyLock::new(|| {
    let mut listed =
        Vec::from_iter(protected_list::all_entries().map(|(path, _)| first_component(path)));
    listed.push(dotenv::NAME);
    listed.sort_unstable();
    listed.dedup();
    let names = [&OF_GIT[..], &listed].concat();
    assert!(
        names.len() < u64::BITS as usize,
        "too many names for `Marks`"
    );
    names
});

#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
pub struct Marks(u64);

impl Marks {
    /// For a directory that was not listed, and so may have any name.
    pub const ALL: Self = Self(u64::MAX);
    /// A name that is not ASCII. A filesystem that ignores case may take it for a protected one.
    const NOT_ASCII: u64 = 1 << 63;

    /// The marks of a directory that no index has. [`Self::ALL`] if it is large or cannot be listed.
    pub fn of_directory(directory: &Path) -> Self {
        let Ok(entries) = directory.read_dir() else {
            return Self::ALL;
        };
        let mut marks = Self::default();
        for (count, entry) in entries.enumerate() {
            match entry {
                Ok(entry) if count < SHORT_LISTING => marks.add(entry.file_name().as_bytes()),
                _ => return Self::ALL,
            }
        }
        marks
    }

    /// Ignores case, as some filesystems do.
    pub(super) fn add(&mut self, name: &[u8]) {
        match NAMES
            .iter()
            .position(|known| known.as_bytes().eq_ignore_ascii_case(name))
        {
            Some(bit) => self.0 |= 1 << bit,
            None if !name.is_ascii() => self.0 |= Self::NOT_ASCII,
            None => {}
        }
    }

    pub(super) fn is_any(self) -> bool {
        self.0 & !Self::NOT_ASCII != 0
    }

    pub fn has_dot_git(self) -> bool {
        self.0 & 1 != 0
    }

    pub fn is_git_dir(self) -> bool {
        let [_, head, commondir, objects, refs] = std::array::from_fn(|bit| self.0 & 1 << bit != 0);
        head && (commondir || objects && refs)
    }

    pub fn has_listed_name(self) -> bool {
        (self.0 & !Self::NOT_ASCII) >> OF_GIT.len() != 0
    }

    /// Whether the directory may have the protected `path`.
    pub fn may_have(self, path: &str) -> bool {
        let is_set = |bit: usize| self.0 & (1 << bit | Self::NOT_ASCII) != 0;
        self.0 >> OF_GIT.len() != 0
            && NAMES
                .iter()
                .position(|known| *known == first_component(path))
                .is_none_or(is_set)
    }
}

fn first_component(path: &str) -> &str {
    path.split_once('/').map_or(path, |(first, _)| first)
}
