//! Turns a path as the user wrote it into mount requests that symlinks and renames cannot bypass.

use std::path::{Path, PathBuf};

use super::requests::{MountRequest, MountRequests};
use crate::os::resolved_path::{ResolvedPath, can_change};

/// Adds `request` for the target of `path`, unless that is missing. Also keeps the job from renaming
/// any directory or replacing any symlink along the path.
pub fn protect_path(requests: &mut MountRequests, path: &Path, request: MountRequest) {
    let resolved = requests.mount_points.resolve(path);
    protect_resolved(requests, resolved, request);
}

pub fn protect_resolved(
    requests: &mut MountRequests,
    resolved: ResolvedPath,
    request: MountRequest,
) {
    for link in resolved.links {
        if link.parent().is_some_and(can_change) {
            requests.add(link, MountRequest::AlwaysReadOnly);
        }
    }
    keep_in_place(requests, resolved.directories);
    // One job could remove a directory's permissions to hide its content from this check, and the
    // next job restore them. A read-only mount prevents that `chmod`.
    if let Some(directory) = resolved.locked.filter(|directory| can_change(directory)) {
        requests.add(directory, MountRequest::AlwaysReadOnly);
    }
    if resolved.exists {
        requests.add(resolved.end, request);
    }
}

/// Keeps the job from renaming those of `directories` that its user could rename.
pub fn keep_in_place(requests: &mut MountRequests, directories: Vec<PathBuf>) {
    for directory in directories {
        // A directory that fence makes belongs to the job's user.
        requests.prevent_rename_if(directory, |directory| {
            let parent = directory.parent();
            parent.is_some_and(|parent| can_change(parent) || !parent.exists())
        });
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use fence_wire::mount_plan::Action;

    use super::*;

    #[test]
    fn every_symlink_and_directory_along_the_path_is_protected() {
        let directory = tempfile::tempdir().unwrap();
        let root = directory.path().canonicalize().unwrap();
        fs::create_dir_all(root.join("real/inner")).unwrap();
        fs::write(root.join("real/policy"), "").unwrap();
        std::os::unix::fs::symlink("real/inner/..", root.join("link")).unwrap();

        let mut requests = MountRequests::default();
        for path in ["link/policy", "link/missing"] {
            protect_path(
                &mut requests,
                &root.join(path),
                MountRequest::AlwaysReadOnly,
            );
        }
        let plan = crate::sandbox::plan::steps::from_requests(&requests);
        let read_only = |name| (root.join(name).into_os_string(), Action::ReadOnly);
        assert_eq!(plan.steps, [read_only("link"), read_only("real/policy")]);
        assert!(plan.unrenamable.contains(&root.join("real").into()));
        assert!(plan.unrenamable.contains(&root.join("real/inner").into()));
    }
}
