//! Makes overlay mounts with no privilege, in a user namespace.
//!
//! A short-lived child of the supervisor enters the namespace, and sends the mounts back.

use std::fs::{self, File};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use anyhow::Result;
use fence_wire::channel::{Fd, Nothing};
use fence_wire::child::Fork;
use rustix::mount::{
    FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsconfig_set_flag,
    fsconfig_set_string, fsmount, fsopen,
};

use crate::os::directory::Directory;
use crate::os::user_namespace;

pub const UPPER: &str = "upper";

pub struct Layers<'a> {
    /// The user's directory.
    pub lower: &'a Path,
    /// The directory in fence's state for the job's changes to it.
    pub place: PathBuf,
}

/// A detached mount for each of `layers`. `None` where the kernel
/// refuses: it may allow no user namespaces, or the place may be on a filesystem such as NFS.
pub fn mount_all(layers: &[Layers]) -> Result<Vec<Option<OwnedFd>>> {
    if layers.is_empty() {
        return Ok(Vec::new());
    }
    let maker = Fork::named(c"fence-overlay")
        .keeping(user_namespace::descriptor())
        .start::<Nothing, Option<Fd>>(|parent| {
            user_namespace::enter()?;
            for Layers { lower, place } in layers {
                parent.send(&mount(lower, place).ok().map(Fd))?;
            }
            Ok(())
        })?;
    let mut mounts = Vec::new();
    for _ in layers {
        // The child ends without a word if it cannot enter the namespace.
        let mount = maker.channel().receive().ok().flatten();
        mounts.push(mount.map(|Fd(mount)| mount));
    }
    Ok(mounts)
}

/// The upper directory in `place`, if the job would see nothing else through an overlay. A bind mount
/// takes a small part of the time.
pub fn upper_alone(lower: &Path, place: &Path) -> Option<PathBuf> {
    let directory = Directory::open(place).ok()?;
    // An earlier overlay may have left whiteouts, and a kernel without one a shadow directory.
    let is_new = fs::read_dir(place)
        .ok()?
        .all(|entry| entry.is_ok_and(|it| it.file_name() == UPPER));
    if !is_new || fs::read_dir(lower).ok()?.next().is_some() {
        return None;
    }
    upper(&directory, lower).ok()?;
    Some(place.join(UPPER))
}

/// The top of an overlay has the mode of its upper directory, so that gets the mode of `lower`.
fn upper(place: &Directory, lower: &Path) -> Result<Directory> {
    let upper = place.subdirectory(UPPER)?;
    let permissions = File::open(lower)?.metadata()?.permissions();
    upper.file().set_permissions(permissions)?;
    Ok(upper)
}

fn mount(lower: &Path, place: &Path) -> Result<OwnedFd> {
    let place = Directory::open(place)?;
    let upper = upper(&place, lower)?;
    let work = place.subdirectory("work")?;
    // What the last `volatile` mount left there would make the kernel refuse this one.
    work.remove("work")?;
    let overlay = fsopen("overlay", FsOpenFlags::FSOPEN_CLOEXEC)?;
    // By descriptor, since the options give commas and colons a meaning.
    let lower = Directory::open(lower)?;
    for (option, directory) in [
        ("lowerdir", &lower),
        ("upperdir", &upper),
        ("workdir", &work),
    ] {
        fsconfig_set_string(&overlay, option, directory.join(""))?;
    }
    // Without `volatile`, the end of every run would wait until the whole filesystem is on disk.
    for flag in ["userxattr", "volatile"] {
        fsconfig_set_flag(&overlay, flag)?;
    }
    fsconfig_create(&overlay)?;
    let attributes = MountAttrFlags::MOUNT_ATTR_NOSUID | MountAttrFlags::MOUNT_ATTR_NODEV;
    Ok(fsmount(
        &overlay,
        FsMountFlags::FSMOUNT_CLOEXEC,
        attributes,
    )?)
}
