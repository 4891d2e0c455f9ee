//! Finds other paths to a restricted file: a second mount of its directory, and its hard links.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use fence_sys::mount_table::{self, Mount};

use super::protect::protect_path;
use super::requests::{By, MountRequest, MountRequests};
use crate::os::resolved_path::{can_change, real_path};
use crate::sandbox::search::protected_paths::INSIDE_BUDGET;
use crate::sandbox::search::walk::Walk;

/// How many entries are searched for a hard link in each place outside the project.
const ELSEWHERE_BUDGET: usize = 300_000;

/// Device and inode.
type Identity = (u64, u64);

/// Repeats each restriction wherever another mount shows the same files.
pub fn cover_second_mounts(requests: &mut MountRequests) -> Result<()> {
    let mut mounts = mount_table::read()?;
    // Most filesystems are mounted once.
    let devices = Vec::from_iter(mounts.iter().map(|mount| mount.device.clone()));
    mounts.retain(|mount| devices.iter().filter(|it| **it == mount.device).count() > 1);
    for (path, request) in requests.restrictions() {
        for (original, alias) in mount_aliases(&mounts, &path) {
            // Compare inodes, since another mount may cover either path.
            if identity(&alias).is_some_and(|alias| Some(alias) == identity(&original)) {
                ensure!(
                    alias.parent().is_some() || request != MountRequest::Hidden(By::Policy),
                    "cannot hide {}, where all of / is mounted again: hide less",
                    original.display()
                );
                requests.add(alias, request.clone());
            }
        }
    }
    Ok(())
}

/// Returns pairs of a path at or below `path` and another path that shows the same files.
fn mount_aliases(mounts: &[Mount], path: &Path) -> Vec<(PathBuf, PathBuf)> {
    let mut views = Vec::new();
    for mount in mounts {
        // `top` is the part of `path` that this mount shows, and `inside` its path in the filesystem.
        let (top, inside) = match path.strip_prefix(&mount.at) {
            Ok(rest) => (path, joined(&mount.root, rest)),
            Err(_) if mount.at.starts_with(path) => (&*mount.at, mount.root.clone()),
            Err(_) => continue,
        };
        for other in mounts.iter().filter(|other| other.device == mount.device) {
            if let Ok(rest) = inside.strip_prefix(&other.root) {
                views.push((top.into(), joined(&other.at, rest)));
            } else if let Ok(rest) = other.root.strip_prefix(&inside) {
                views.push((joined(top, rest), other.at.clone()));
            }
        }
    }
    views.retain(|(_, alias)| !alias.starts_with(path));
    views
}

/// Like `Path::join`, but adds no trailing slash if `rest` is empty.
fn joined(base: &Path, rest: &Path) -> PathBuf {
    base.iter().chain(rest).collect()
}

fn identity(path: &Path) -> Option<Identity> {
    path.symlink_metadata()
        .ok()
        .map(|file| (file.dev(), file.ino()))
}

/// git never runs these, and each repository has a dozen.
fn is_sample_hook(directory: &Path, name: &OsStr) -> bool {
    name.as_encoded_bytes().ends_with(b".sample") && directory.ends_with(".git/hooks")
}

/// Restricted files that have more than one hard link.
#[derive(Default)]
pub struct HardLinks {
    files: BTreeMap<Identity, Linked>,
}

struct Linked {
    /// The strictest of the requests for its links.
    request: MountRequest,
    /// How many links the file has.
    count: u64,
    /// The path by which it was first seen.
    first: PathBuf,
    /// The links that have been found.
    names: BTreeSet<PathBuf>,
}

impl HardLinks {
    /// Remembers the file `path`, or the files under the directory `path`, if they have other
    /// links.
    pub fn note(&mut self, path: &Path, request: &MountRequest) {
        if let Some(real) = real_path(path) {
            self.note_real(&real, request);
        }
    }

    /// Like [`Self::note`], for a path with no symlink.
    pub fn note_real(&mut self, path: &Path, request: &MountRequest) {
        let is_on_protected_list = *request == MountRequest::ReadOnly(By::Policy);
        Walk::new(path, INSIDE_BUDGET).each(|directory, entry| {
            if entry.kind.is_file()
                && !(is_on_protected_list && is_sample_hook(directory, &entry.name))
            {
                self.note_file(directory.join(&entry.name), request);
            }
        });
        self.note_file(path.into(), request);
    }

    fn note_file(&mut self, path: PathBuf, request: &MountRequest) {
        let Ok(file) = path.symlink_metadata() else {
            return;
        };
        if file.is_file() && file.nlink() > 1 && (request.conceals() || can_change(&path)) {
            let linked = self
                .files
                .entry((file.dev(), file.ino()))
                .or_insert(Linked {
                    request: request.clone(),
                    count: file.nlink(),
                    first: path.clone(),
                    names: BTreeSet::new(),
                });
            linked.request = request.max(&linked.request).clone();
            linked.names.insert(path);
        }
    }

    /// Searches `places` for the files' other hard links, and restricts those too. Returns false if
    /// a directory that had to be searched could not be searched completely.
    pub fn cover(
        &mut self,
        requests: &mut MountRequests,
        places: &[&Path],
        workspace: &[PathBuf],
    ) -> bool {
        let inodes = BTreeSet::from_iter(self.files.keys().map(|(_, inode)| *inode));
        // One name can be hidden, and another only be in a protected directory.
        for linked in self.files.values().filter(|it| it.request.conceals()) {
            for name in &linked.names {
                if requests.shows_host(name) {
                    protect_path(requests, name, linked.request.clone());
                }
            }
        }
        let mut finished = true;
        for place in places {
            if self.with_unfound_links().next().is_none() {
                break;
            }
            let mut check = |path: PathBuf| {
                if let Some(linked) = identity(&path).and_then(|file| self.files.get_mut(&file))
                    && linked.names.insert(path.clone())
                {
                    protect_path(requests, &path, linked.request.clone());
                }
            };
            check(place.into());
            let mut walk = if workspace.iter().any(|it| it == place) {
                Walk::whole(place)
            } else {
                Walk::new(place, ELSEWHERE_BUDGET)
            };
            walk.each(|directory, entry| {
                if inodes.contains(&entry.inode) {
                    check(directory.join(&entry.name));
                }
            });
            finished &= !walk.incomplete && walk.locked.is_empty();
        }
        finished
    }

    /// The files that have a hard link which has not been found.
    pub fn with_unfound_links(&self) -> impl Iterator<Item = (&Path, &MountRequest)> {
        let open = self
            .files
            .values()
            .filter(|file| (file.names.len() as u64) < file.count);
        open.map(|file| (&*file.first, &file.request))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_second_mount_of_a_parent_or_of_a_part_is_found() {
        let mounts = [
            "1 0 8:1 / / rw - ext4 x rw",
            "2 1 8:1 /home /mnt/all\\040homes rw - ext4 x rw",
            "3 1 8:1 /home/a/keys/old /old rw - ext4 x rw",
            "4 1 8:1 /home/a/keystore /near rw - ext4 x rw",
            "5 1 8:2 /home /other rw - ext4 x rw",
        ]
        .map(|line| Mount::parse(line.as_bytes()).unwrap());
        assert_eq!(
            mount_aliases(&mounts, Path::new("/home/a/keys")),
            [
                ("/home/a/keys".into(), "/mnt/all homes/a/keys".into()),
                ("/home/a/keys/old".into(), "/old".into())
            ]
        );
    }
}
