//! Turns a path as a person names it into wishes that hold against links and renames.

use std::fs;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{Access, access};

use super::plan::{Wish, Wishes};

/// As many as the kernel follows.
const MAX_LINKS: usize = 40;

/// Wishes `wish` for what `path` leads to, and keeps the way there as it is: no folder on it can be
/// renamed and no symlink replaced. Says whether `path` exists.
pub fn hold(wishes: &mut Wishes, path: &Path, wish: Wish) -> bool {
    let Ok(path) = std::path::absolute(path) else {
        return false;
    };
    let mut ahead: Vec<PathBuf> = parts(&path);
    let (mut reached, mut links) = (PathBuf::new(), 0);
    while let Some(part) = ahead.pop() {
        if part == Path::new("..") {
            reached.pop();
            continue;
        }
        let next = reached.join(part);
        let Ok(file) = next.symlink_metadata() else {
            return false;
        };
        let movable = can_change(&reached);
        if let Some(target) = file
            .is_symlink()
            .then(|| fs::read_link(&next).ok())
            .flatten()
        {
            links += 1;
            if links > MAX_LINKS {
                return false;
            }
            if movable {
                wishes.add(next, Wish::Protected);
            }
            ahead.extend(parts(&target));
            continue;
        }
        if movable && file.is_dir() {
            wishes.pin(&next);
        }
        reached = next;
    }
    wishes.add(reached, wish);
    true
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
    use super::super::plan::Action;
    use super::*;

    #[test]
    fn every_link_and_folder_on_the_way_is_held() {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        fs::create_dir_all(root.join("real/inner")).unwrap();
        fs::write(root.join("real/policy"), "").unwrap();
        std::os::unix::fs::symlink("real/inner/..", root.join("link")).unwrap();

        let mut wishes = Wishes::default();
        assert!(hold(
            &mut wishes,
            &root.join("link/policy"),
            Wish::Protected
        ));
        assert!(!hold(
            &mut wishes,
            &root.join("link/missing"),
            Wish::Protected
        ));
        let plan = wishes.plan();
        let read_only = |name| (root.join(name).into_os_string(), Action::ReadOnly);
        assert_eq!(plan.steps, [read_only("link"), read_only("real/policy")]);
        assert!(plan.pins.contains(&root.join("real").into()));
        assert!(plan.pins.contains(&root.join("real/inner").into()));
    }
}
