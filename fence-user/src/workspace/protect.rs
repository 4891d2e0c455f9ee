//! Turns a path as a person names it into wishes that hold against links and renames.

use std::fs;
use std::io::ErrorKind;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{Access, access};

use super::plan::{MountRequest, MountRequests};

/// As many as the kernel follows.
const MAX_LINKS: usize = 40;

/// The way to a path, as the kernel would walk it.
#[derive(Default)]
pub struct ResolvedPath {
    /// Where it ends, or would if the missing parts were made.
    pub end: PathBuf,
    pub exists: bool,
    pub links: Vec<PathBuf>,
    folders: Vec<PathBuf>,
    /// The folder on the way that may not be entered.
    locked: Option<PathBuf>,
}

impl ResolvedPath {
    pub fn of(path: &Path) -> Self {
        let mut resolved = Self::default();
        let mut ahead = parts(&std::path::absolute(path).unwrap_or_default());
        while let Some(part) = ahead.pop() {
            if part == Path::new("..") {
                resolved.end.pop();
                continue;
            }
            let next = resolved.end.join(part);
            let file = next.symlink_metadata();
            if file
                .as_ref()
                .is_err_and(|error| error.kind() == ErrorKind::PermissionDenied)
            {
                resolved.locked = Some(resolved.end.clone());
            }
            let Some(file) = file.ok().filter(|_| resolved.links.len() <= MAX_LINKS) else {
                resolved.end = next;
                resolved.end.extend(ahead.iter().rev());
                return resolved;
            };
            if file.is_symlink()
                && let Ok(target) = fs::read_link(&next)
            {
                ahead.extend(parts(&target));
                resolved.links.push(next);
                continue;
            }
            if file.is_dir() {
                resolved.folders.push(next.clone());
            }
            resolved.end = next;
        }
        resolved.exists = resolved.end.is_absolute();
        resolved
    }
}

/// MountRequests `request` for what `path` leads to, and keeps the way there as it is: no folder on it can be
/// renamed and no symlink replaced. Says whether `path` exists.
pub fn hold(requests: &mut MountRequests, path: &Path, request: MountRequest) -> bool {
    let resolved = ResolvedPath::of(path);
    let is_movable = |path: &PathBuf| path.parent().is_some_and(can_change);
    for link in resolved.links.into_iter().filter(is_movable) {
        requests.add(link, MountRequest::Protected);
    }
    for folder in resolved.folders.into_iter().filter(is_movable) {
        requests.pin(folder);
    }
    // One job could lock a folder, for the next to unlock. Read-only, it stays locked.
    if let Some(folder) = resolved.locked.filter(|folder| can_change(folder)) {
        requests.add(folder, MountRequest::Protected);
    }
    if resolved.exists {
        requests.add(resolved.end, request);
    }
    resolved.exists
}

/// Where the name `path` is: with every symlink followed but one in its last part.
pub fn location(path: &Path) -> PathBuf {
    match (path.parent(), path.file_name()) {
        (Some(parent), Some(name)) => ResolvedPath::of(parent).end.join(name),
        _ => ResolvedPath::of(path).end,
    }
}

/// The parts of `path`, last first.
fn parts(path: &Path) -> Vec<PathBuf> {
    let named = path.components().filter(|part| *part != Component::CurDir);
    named.rev().map(|part| part.as_os_str().into()).collect()
}

/// Whether the user can write to `path`, or owns it and so could make it writable.
pub fn can_change(path: &Path) -> bool {
    let is_own = |file: rustix::fs::Stat| file.st_uid == nix::unistd::getuid().as_raw();
    access(path, Access::WRITE_OK).is_ok() || rustix::fs::stat(path).is_ok_and(is_own)
}

#[cfg(test)]
mod tests {
    use fence_helper::jail::Action;

    use super::*;

    #[test]
    fn every_link_and_folder_on_the_way_is_held() {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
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
