//! Keeps a job in a copy from changing the user's project through a hard link in a `write` path.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::sandbox::plan::protect::protect_path;
use crate::sandbox::plan::requests::{MountRequest, MountRequests};
use crate::sandbox::search::walk::Walk;

/// Makes each file in `writable` read-only that has another name in `copied`. The project is walked only
/// if some file there has a name elsewhere.
pub fn guard(requests: &mut MountRequests, copied: &[PathBuf], writable: &[&Path]) {
    for root in copied {
        let Ok(device) = root.metadata().map(|it| it.dev()) else {
            continue;
        };
        let mut linked = BTreeMap::<u64, Linked>::new();
        for place in writable {
            note_links(place, copied, device, &mut linked);
        }
        linked.retain(|_, file| (file.names.len() as u64) < file.count);
        if linked.is_empty() {
            continue;
        }
        Walk::whole(root).each(|_, entry| {
            let names = linked.remove(&entry.inode).map(|file| file.names);
            for name in names.unwrap_or_default() {
                protect_path(requests, &name, MountRequest::AlwaysReadOnly);
            }
        });
    }
}

#[derive(Default)]
struct Linked {
    count: u64,
    /// Those that the job can write.
    names: Vec<PathBuf>,
}

fn note_links(place: &Path, copied: &[PathBuf], device: u64, linked: &mut BTreeMap<u64, Linked>) {
    let mut note = |path: PathBuf| {
        if let Ok(file) = path.symlink_metadata()
            && file.is_file()
            && file.nlink() > 1
            && file.dev() == device
        {
            let known = linked.entry(file.ino()).or_default();
            known.count = file.nlink();
            if !known.names.contains(&path) {
                known.names.push(path);
            }
        }
    };
    note(place.into());
    let mut walk = Walk::whole(place);
    while let Some((directory, entries)) = walk.next_directory() {
        for entry in entries.iter().filter(|entry| entry.kind.is_file()) {
            note(directory.join(&entry.name));
        }
        walk.descend(&directory, &entries, |name| {
            !copied.contains(&directory.join(name))
        });
    }
}
