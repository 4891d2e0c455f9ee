//! Paths whose last component has a `*`.

use std::fs;
use std::path::{Path, PathBuf};

/// The entries of a directory that `path` stands for, if its last component has a `*`.
pub fn matches(path: &Path) -> Vec<PathBuf> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let (Some((start, end)), Some(directory)) = (name.split_once('*'), path.parent()) else {
        return vec![path.into()];
    };
    let is_match = |entry: &fs::DirEntry| {
        let name = entry.file_name();
        let rest = name.as_encoded_bytes().strip_prefix(start.as_bytes());
        rest.is_some_and(|rest| rest.ends_with(end.as_bytes()))
    };
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let mut paths = Vec::from_iter(entries.filter(is_match).map(|entry| entry.path()));
    paths.sort();
    paths
}
