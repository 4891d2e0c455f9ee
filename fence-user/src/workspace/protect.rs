//! Turns a path as a person names it into mount requests that hold against symlinks and renames.

use std::path::{Path, PathBuf};

use super::plan::{MountRequest, MountRequests};
use crate::os::resolved_path::{ResolvedPath, can_change};

/// Asks for `request` for what `path` leads to, and keeps the way there as it is: no directory on it can be
/// renamed and no symlink replaced. Says whether `path` exists.
pub fn hold(requests: &mut MountRequests, path: &Path, request: MountRequest) -> bool {
    let resolved = ResolvedPath::of(path);
    let is_movable = |path: &PathBuf| path.parent().is_some_and(can_change);
    for link in resolved.links.into_iter().filter(is_movable) {
        requests.add(link, MountRequest::Protected);
    }
    for directory in resolved.directories.into_iter().filter(is_movable) {
        requests.pin(directory);
    }
    // One job could lock a directory, for the next to unlock. Read-only, it stays locked.
    if let Some(directory) = resolved.locked.filter(|directory| can_change(directory)) {
        requests.add(directory, MountRequest::Protected);
    }
    if resolved.exists {
        requests.add(resolved.end, request);
    }
    resolved.exists
}

#[cfg(test)]
mod tests {
    use std::fs;

    use fence_helper::jail::Action;

    use super::*;

    #[test]
    fn every_link_and_directory_on_the_way_is_held() {
        let directory = tempfile::tempdir().unwrap();
        let root = directory.path().canonicalize().unwrap();
        fs::create_dir_all(root.join("real/inner")).unwrap();
        fs::write(root.join("real/policy"), "").unwrap();
        std::os::unix::fs::symlink("real/inner/..", root.join("link")).unwrap();

        let mut requests = MountRequests::default();
        assert!(hold(
            &mut requests,
            &root.join("link/policy"),
            MountRequest::Protected
        ));
        assert!(!hold(
            &mut requests,
            &root.join("link/missing"),
            MountRequest::Protected
        ));
        let plan = requests.plan();
        let read_only = |name| (root.join(name).into_os_string(), Action::ReadOnly);
        assert_eq!(plan.steps, [read_only("link"), read_only("real/policy")]);
        assert!(plan.pins.contains(&root.join("real").into()));
        assert!(plan.pins.contains(&root.join("real/inner").into()));
    }
}
