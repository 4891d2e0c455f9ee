//! Paths whose last component has a `*`.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use wildmatch::WildMatch;

/// The entries of a directory that `path` stands for, if its last component has a `*`. If not, itself.
pub fn matches(path: &Path) -> Vec<PathBuf> {
    let Some(directory) = directory_of_pattern(path) else {
        return vec![path.into()];
    };
    let entries = match fs::read_dir(directory) {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => return vec![usual_name(path)],
        entries => entries.into_iter().flatten().flatten(),
    };
    let pattern = WildMatch::new(&path.file_name().unwrap_or_default().to_string_lossy());
    let is_match = |entry: &fs::DirEntry| pattern.matches(&entry.file_name().to_string_lossy());
    let mut paths = Vec::from_iter(entries.filter(is_match).map(|entry| entry.path()));
    paths.sort();
    paths
}

/// The directory of the pattern `path`, if this user may not list it. A job could still guess a name in it.
pub fn unlistable_directory(path: &Path) -> Option<&Path> {
    let is_refused = |directory: &&Path| {
        fs::read_dir(directory).is_err_and(|error| error.kind() == ErrorKind::PermissionDenied)
    };
    directory_of_pattern(path).filter(is_refused)
}

/// `path` with nothing in place of a `*`. Most patterns stand for that file and its backups.
pub fn usual_name(path: &Path) -> PathBuf {
    if directory_of_pattern(path).is_none() {
        return path.into();
    }
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    path.with_file_name(name.replace('*', ""))
}

/// `None` if `path` is no pattern.
fn directory_of_pattern(path: &Path) -> Option<&Path> {
    let is_pattern = path.file_name()?.as_encoded_bytes().contains(&b'*');
    path.parent().filter(|_| is_pattern)
}
