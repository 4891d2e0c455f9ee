//! What stays readable in a hidden `~/.ssh`, so that ssh works with the keys in an agent.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::requests::{By, MountRequest, MountRequests};
use crate::os::resolved_path::ResolvedPath;

const PUBLIC: [&str; 4] = ["config", "config.d", "known_hosts", "known_hosts2"];

/// Does nothing unless `hidden` names `directory` itself. A file that it names too stays hidden.
pub fn reveal_public_files(requests: &mut MountRequests, directory: &Path, hidden: &[PathBuf]) {
    let hidden = Vec::from_iter(hidden.iter().map(|path| ResolvedPath::of(path).end));
    let directory = ResolvedPath::of(directory).end;
    if !hidden.contains(&directory) {
        return;
    }
    for entry in std::fs::read_dir(directory).into_iter().flatten().flatten() {
        let path = entry.path();
        // With `IdentitiesOnly`, ssh picks the agent's key by its public half.
        let is_public = PUBLIC.iter().any(|name| entry.file_name() == *name)
            || path.extension() == Some("pub".as_ref());
        // A second hard link could be a private key.
        let is_single = entry
            .metadata()
            .is_ok_and(|file| file.is_dir() || file.nlink() == 1);
        if is_public && is_single && !hidden.contains(&path) {
            requests.add(&path, MountRequest::Visible(By::Policy));
            requests.add(&path, MountRequest::AlwaysReadOnly);
        }
    }
}
