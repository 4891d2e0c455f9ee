//! Paths whose last component has a `*`.

use std::fs;
use std::path::{Path, PathBuf};

use wildmatch::WildMatch;

/// The entries of a directory that `path` stands for, if its last component has a `*`. If not, itself.
pub fn matches(path: &Path) -> Vec<PathBuf> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let Some(directory) = path.parent().filter(|_| name.contains('*')) else {
        return vec![path.into()];
    };
    let pattern = WildMatch::new(&name);
    let is_match = |entry: &fs::DirEntry| pattern.matches(&entry.file_name().to_string_lossy());
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let mut paths = Vec::from_iter(entries.filter(is_match).map(|entry| entry.path()));
    paths.sort();
    paths
}
