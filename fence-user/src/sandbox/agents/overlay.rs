//! Makes overlay mounts with no privilege, in a user namespace.

use std::fs::{self, File};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use anyhow::Result;
use fence_wire::child::Fork;
use rustix::mount::{
    FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsconfig_set_flag,
    fsconfig_set_string, fsmount, fsopen,
};

use crate::os::directory::Directory;
use crate::os::user_namespace;

pub const UPPER: &str = "upper";

/// For each lower directory and the place for its changes, a detached mount. `None` where the kernel
/// refuses: it may allow no user namespaces, or the place may be on a filesystem such as NFS.
pub fn mount_all(layers: &[(&Path, &Path)]) -> Result<Vec<Option<OwnedFd>>> {
    if layers.is_empty() {
        return Ok(Vec::new());
    }
    let maker = Fork::named(c"fence-overlay")
        .keeping(user_namespace::descriptor())
        .start::<(), ()>(|parent| {
            user_namespace::enter()?;
            for (lower, place) in layers {
                let mount = mount(lower, place).ok();
                parent.send_with(&(), &Vec::from_iter(mount.as_ref().map(AsFd::as_fd)))?;
            }
            Ok(())
        })?;
    let mounts = layers
        .iter()
        .map(|_| maker.channel().receive_with().ok()?.1.pop())
        .collect();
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
    (is_new && fs::read_dir(lower).ok()?.next().is_none()).then_some(())?;
    upper(&directory, lower).ok().map(|_| place.join(UPPER))
}

/// The top of an overlay has the mode of its upper directory, so that gets the mode of `lower`.
fn upper(place: &Directory, lower: &Path) -> Result<Directory> {
    let upper = place.subdirectory(UPPER)?;
    (upper.file()).set_permissions(File::open(lower)?.metadata()?.permissions())?;
    Ok(upper)
}

fn mount(lower: &Path, place: &Path) -> Result<OwnedFd> {
    let place = Directory::open(place)?;
    let (upper, work) = (upper(&place, lower)?, place.subdirectory("work")?);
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
