//! Keeps the job from changing `resolv.conf` and `hosts`, or the targets of their symlinks. They
//! decide where its lookups go and which addresses a listed name allows.

use std::fs::{File, Metadata};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use super::protect::protect_path;
use super::requests::{MountRequest, MountRequests};
use crate::os::name_service;
use crate::os::resolved_path::{ResolvedPath, can_change};

const STICKY: u32 = 0o1000;

pub struct LookupFiles {
    requests: MountRequests,
    /// Files protected only by a mount on the file itself. They are kept open so that their inode
    /// numbers cannot be reused.
    mounted: Vec<File>,
}

impl LookupFiles {
    /// Protects what the job could otherwise change. `own` are the directories that it works in.
    pub(super) fn guard(requests: &mut MountRequests, own: &[&Path]) -> Self {
        let mut mounted = Vec::new();
        for path in name_service::FOLLOWED.map(Path::new) {
            if !is_exposed(requests, path) {
                continue;
            }
            protect_path(requests, path, MountRequest::AlwaysReadOnly);
            let mut options = File::options();
            if let Ok(file) = options.read(true).custom_flags(libc::O_PATH).open(path) {
                mounted.push(file);
            }
            // A mount on a file is lost when the host replaces the file by rename. A mount on its
            // directory survives that, so protect the directory too unless the job needs it.
            let end = ResolvedPath::of(path).end;
            let is_shared = |directory: &Path| {
                own.iter().any(|own| own.starts_with(directory))
                    || directory.parent().is_none()
                    || directory.metadata().is_ok_and(|it| it.mode() & STICKY != 0)
            };
            if let Some(directory) = end.parent().filter(|parent| !is_shared(parent)) {
                protect_path(requests, directory, MountRequest::AlwaysReadOnly);
            }
        }
        Self {
            requests: requests.clone(),
            mounted,
        }
    }

    /// Whether `file`, which has just been opened at `path`, is out of the job's reach.
    pub fn is_safe(&self, path: &Path, file: &Metadata) -> bool {
        let is_same = |other: Metadata| (other.dev(), other.ino()) == (file.dev(), file.ino());
        !is_exposed(&self.requests, path)
            || self.mounted.iter().flat_map(File::metadata).any(is_same)
    }
}

/// Whether the job could write or replace the target of `path`, or a symlink along the path.
fn is_exposed(requests: &MountRequests, path: &Path) -> bool {
    let resolved = ResolvedPath::of(path);
    let is_writable = |path: &Path| requests.is_writable(path) && can_change(path);
    let is_replaceable = |path: &Path| {
        let directory = path.ancestors().skip(1).find(|above| above.exists());
        directory.is_some_and(is_writable)
    };
    let is_loose_link = |link: &PathBuf| requests.is_writable(link) && is_replaceable(link);
    is_writable(&resolved.end)
        || is_replaceable(&resolved.end)
        || resolved.links.iter().any(is_loose_link)
}
