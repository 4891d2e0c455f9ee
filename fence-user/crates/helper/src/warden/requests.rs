//! Carries out the keeper's requests, in two parts: the marks can be set while the jail is still being built.

use std::ffi::OsString;
use std::path::PathBuf;

use fence_sys::identity::with_capabilities;
use fence_sys::mount_table::{self, Mount};
use fence_sys::time_of_death;
use fence_wire::channel::Fd;
use fence_wire::warden::{Request, Watch};
use rustix::fs::statvfs;
use rustix::thread::CapabilitySet;

use super::covers::IfMounted;
use super::interests::{self, Reach};
use super::state::Warden;
use super::{host, marks};

/// The part of a request that needs the jail.
pub struct Mounts {
    roots: Vec<PathBuf>,
    covers: Vec<(PathBuf, IfMounted)>,
    unrenamable: Vec<PathBuf>,
}

pub fn set_marks(warden: &mut Warden, request: Request) -> Mounts {
    if let Some(Fd(file)) = request.time_of_death
        && !std::mem::replace(&mut warden.records_death, true)
    {
        // Not every file can be mapped. The reader then finds no time, as after a power cut.
        let _ = with_capabilities(CapabilitySet::empty(), || {
            time_of_death::record_in(&file.into())
        });
    }
    add_names(warden, request.names, Reach::Itself);
    add_names(warden, request.trees, Reach::Tree);
    let roots = normalize_all(warden, &request.roots);
    add_roots(warden, &roots);
    for path in normalize_all(warden, &request.forget) {
        warden.interests.forget(&path);
    }
    let mut covers = Vec::new();
    for watch in request.watches {
        let path = PathBuf::from(&watch.path);
        match add_watch(warden, watch) {
            Ok(cover) => covers.push(cover),
            Err(error) => warden.keeper.report_failure(&path, &error),
        }
    }
    Mounts {
        roots,
        covers,
        unrenamable: normalize_all(warden, &request.unrenamable),
    }
}

pub fn mount(warden: &mut Warden, mounts: Mounts) {
    for (path, if_mounted) in mounts.covers {
        warden.cover(&path, if_mounted);
    }
    let Some(covers) = &mut warden.covers else {
        return;
    };
    for root in mounts.roots {
        covers.add_root(&root);
    }
    for directory in mounts.unrenamable {
        if let Err(error) = covers.prevent_rename(&directory) {
            warden.keeper.report_failure(&directory, &error);
        }
    }
}

fn add_names(warden: &mut Warden, names: Vec<OsString>, reach: Reach) {
    for name in names {
        if let Err(error) = warden.interests.add_name(name.into(), reach) {
            return warden.keeper.report_loss("/".as_ref(), error.to_string());
        }
    }
}

fn add_roots(warden: &mut Warden, roots: &[PathBuf]) {
    if roots.is_empty() {
        return;
    }
    for root in roots {
        match warden.mark_root(root) {
            Err(error) if !host::is_absent(&error) => {
                warden.keeper.report_loss(root, marks::explain(&error));
            }
            _ => {}
        }
    }
    for mount in mount_table::read().unwrap_or_default() {
        let is_below = |root: &PathBuf| mount.at.starts_with(root) && mount.at != *root;
        if roots.iter().any(is_below)
            && may_get_files(&mount)
            && let Err(error) = warden.mark_root(&mount.at)
        {
            warden.keeper.report_loss(&mount.at, marks::explain(&error));
        }
    }
}

/// Whether the job could make a file in `mount`.
fn may_get_files(mount: &Mount) -> bool {
    // The kernel's own filesystems, such as `/proc`, have no blocks.
    let stores_files = || {
        ["tmpfs", "ramfs", "fuse"]
            .iter()
            .any(|kind| mount.filesystem.starts_with(kind))
            || statvfs(&mount.at).is_ok_and(|it| it.f_blocks > 0)
    };
    // Looking into an automount point would mount it.
    mount.filesystem != "autofs"
        && host::open_directory(&mount.at).is_ok_and(host::may_list)
        && !mount_table::is_read_only(&mount.at)
        && stores_files()
}

fn add_watch(warden: &mut Warden, watch: Watch) -> anyhow::Result<(PathBuf, IfMounted)> {
    let path = interests::normalize(&watch.path)?;
    let old_cover = warden
        .interests
        .at(&path)
        .and_then(|old| old.cover.as_ref());
    let if_mounted = if old_cover.is_some_and(|old| Some(old) != watch.cover.as_ref()) {
        IfMounted::Cover
    } else {
        IfMounted::Keep
    };
    warden.interests.add_watch(&path, watch.cover)?;
    warden.mark_watch(&path);
    Ok((path, if_mounted))
}

fn normalize_all(warden: &mut Warden, paths: &[OsString]) -> Vec<PathBuf> {
    let mut normal = Vec::new();
    for path in paths {
        match interests::normalize(path) {
            Ok(path) => normal.push(path),
            Err(error) => warden.keeper.report_failure(path.as_ref(), &error),
        }
    }
    normal
}
