//! Makes an overlay for the caller, with no help from an unprivileged user namespace.
//!
//! An overlay reaches its layers with the rights of whoever mounted it. The kernel makes a writable
//! one's work directory with mode 0, so that mounter needs `CAP_DAC_OVERRIDE`. Two steps keep the
//! caller from using it on another user's files:
//!
//! - The lower directory goes behind a read-only overlay, which is mounted without that capability.
//! - The upper and work directories are on a mount that maps only the caller's uid.

mod directories;
mod listing;

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use fence_sys::fd::current_path;
use fence_sys::identity::with_capabilities;
use fence_sys::mount_table;
use fence_wire::overlay::{Listing, Marks, Overlay};
use rustix::fs::{CWD, XattrFlags, fstat, setxattr};
use rustix::mount::{
    FsMountFlags, FsOpenFlags, MountAttrFlags, MountPropagationFlags, MoveMountFlags,
    OpenTreeFlags, UnmountFlags, fsconfig_create, fsconfig_set_flag, fsconfig_set_string, fsmount,
    fsopen, mount_change, move_mount, open_tree, unmount,
};
use rustix::process::getuid;
use rustix::thread::CapabilitySet;

use directories::{open, open_below, path_of};

/// Returns a detached mount. `own_ids` is the user namespace that maps only the caller.
pub fn make(overlay: &Overlay, own_ids: Option<&File>) -> Result<OwnedFd> {
    let staging = Staging::new()?;
    let lower = as_user_reads(&staging, overlay.lower.as_ref(), &overlay.listing)?;
    let [upper, work] = writable_layers(&staging, overlay, own_ids)?;

    let context = fsopen("overlay", FsOpenFlags::FSOPEN_CLOEXEC)?;
    for (option, layer) in [
        ("lowerdir", &lower),
        ("upperdir", &upper),
        ("workdir", &work),
    ] {
        fsconfig_set_string(&context, option, path_of(layer))?;
    }
    // Without `volatile`, the end of every run would wait until the whole filesystem is on disk.
    fsconfig_set_flag(&context, "volatile")?;
    // `xino` gives all files one device number, as programs expect of one tree.
    for (option, value) in [("xino", "on"), ("index", "off"), ("metacopy", "off")] {
        fsconfig_set_string(&context, option, value)?;
    }
    match &overlay.marks {
        Marks::Readable => fsconfig_set_flag(&context, "userxattr")?,
        Marks::Renamable { opaque, redirects } => {
            fsconfig_set_string(&context, "redirect_dir", "on")?;
            for directory in opaque {
                mark(&upper, directory.as_ref(), "opaque", b"y")?;
            }
            for redirect in redirects {
                let target = Path::new("/").join(&redirect.target);
                let target = target.as_os_str().as_bytes();
                mark(&upper, redirect.directory.as_ref(), "redirect", target)?;
            }
        }
    }
    let rights = CapabilitySet::SYS_ADMIN | CapabilitySet::DAC_OVERRIDE;
    let whole = with_capabilities(rights, || mount(&context))??;
    let whole = staging.attach("whole", whole)?;
    clone_mount(&open_below(&whole, overlay.top.as_ref())?)
}

/// A read-only view of `directory`, which refuses everyone what it would refuse the user.
fn as_user_reads(staging: &Staging, directory: &Path, listing: &Listing) -> Result<OwnedFd> {
    let directory = open(directory)?;
    // An overlay leaves out the mounts below a layer, and would show what they hide.
    let masks = staging.directory("masks")?;
    let submounts = mounts_below(&directory)?;
    ensure!(
        submounts.is_empty() || is_own(&directory)?,
        "it belongs to another user, and has a mount in it"
    );
    for mount_point in submounts {
        mask(&masks, &directory, &mount_point)?;
    }
    let context = fsopen("overlay", FsOpenFlags::FSOPEN_CLOEXEC)?;
    let fixed = staging.directory("fixed")?;
    let top = with_capabilities(CapabilitySet::empty(), || {
        listing::build(listing, &directory, &path_of(&fixed))
    })??;
    // A redirect in the first layer leads through the masks too.
    let layers = [&fixed, &masks, &directory].map(|layer| path_of(layer).into_os_string());
    fsconfig_set_string(&context, "lowerdir", layers.join(OsStr::new(":")))?;
    for (option, value) in [("xino", "off"), ("redirect_dir", "on"), ("metacopy", "on")] {
        fsconfig_set_string(&context, option, value)?;
    }
    let view = with_capabilities(CapabilitySet::SYS_ADMIN, || mount(&context))??;
    open_below(&staging.attach("lower", view)?, top)
}

/// Puts an empty directory or file in `masks`, where `directory` has the mount point `inside`.
fn mask(masks: &OwnedFd, directory: &OwnedFd, inside: &Path) -> Result<()> {
    let mask = path_of(masks).join(inside);
    let original = path_of(directory).join(inside);
    let mut way_down = Vec::from_iter(inside.ancestors().skip(1));
    way_down.reverse();
    for above in way_down {
        let step = path_of(masks).join(above);
        if !step.exists() {
            fs::create_dir(&step)?;
            if let Ok(real) = path_of(directory).join(above).metadata() {
                fs::set_permissions(&step, real.permissions())?;
            }
        }
    }
    if original.metadata().is_ok_and(|it| !it.is_dir()) {
        File::create(&mask)?;
    } else {
        fs::create_dir_all(&mask)?;
        mark(masks, inside, "opaque", b"y")?;
    }
    Ok(())
}

/// The upper and the work directory.
fn writable_layers(
    staging: &Staging,
    overlay: &Overlay,
    own_ids: Option<&File>,
) -> Result<[OwnedFd; 2]> {
    let [upper, work] = [&overlay.upper, &overlay.work].map(Path::new);
    let parent = upper.parent().context("the upper layer is /")?;
    let place = open(parent)?;
    ensure!(
        is_own(&place)? && mounts_below(&place)?.is_empty(),
        "{} belongs to another user, or has a mount in it",
        parent.display()
    );
    let place = clone_mount(&place)?;
    if let Some(namespace) = own_ids {
        match fence_sys::mount::map_ids(&place, namespace) {
            // The filesystem cannot map ids, or this mount of it maps them already.
            Err(error) if matches!(error.raw_os_error(), Some(libc::EINVAL | libc::EPERM)) => {}
            mapped => mapped?,
        }
    }
    let place = staging.attach("place", place)?;
    let open_layer = |path: &Path| {
        let layer = open_below(&place, path.strip_prefix(parent)?)?;
        ensure!(is_own(&layer)?, "{} is another user's", path.display());
        Ok(layer)
    };
    Ok([open_layer(upper)?, open_layer(work)?])
}

/// Sets one of the overlay's attributes on a directory of the caller's.
fn mark(layer: &OwnedFd, inside: &Path, name: &str, value: &[u8]) -> Result<()> {
    let directory = open_below(layer, inside)?;
    ensure!(
        is_own(&directory)?,
        "{} is another user's",
        inside.display()
    );
    let name = format!("trusted.overlay.{name}");
    Ok(setxattr(
        path_of(&directory),
        name,
        value,
        XattrFlags::empty(),
    )?)
}

/// The outermost mount points below `directory`, relative to it.
fn mounts_below(directory: &OwnedFd) -> Result<Vec<PathBuf>> {
    let path = current_path(directory.as_raw_fd())?;
    let mut below = Vec::new();
    for mount in mount_table::read()? {
        if let Ok(inside) = mount.at.strip_prefix(&path)
            && !inside.as_os_str().is_empty()
        {
            below.push(inside.to_owned());
        }
    }
    below.sort();
    below.dedup_by(|inner, outer| inner.starts_with(outer));
    Ok(below)
}

/// A tmpfs on which the layers are attached, since an overlay takes no detached mount before Linux
/// 6.15. It is stacked on `/`, where no path leads to it.
struct Staging(OwnedFd);

impl Staging {
    fn new() -> Result<Self> {
        let propagation = MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC;
        mount_change("/", propagation).context("cannot detach the jail's mounts")?;
        let tmpfs = mount(&fsopen("tmpfs", FsOpenFlags::FSOPEN_CLOEXEC)?)?;
        move_mount(
            &tmpfs,
            "",
            CWD,
            "/",
            MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH,
        )?;
        Ok(Self(tmpfs))
    }

    fn directory(&self, name: &str) -> Result<OwnedFd> {
        fs::create_dir(path_of(&self.0).join(name))?;
        open_below(&self.0, name.as_ref())
    }

    fn attach(&self, name: &str, mount: OwnedFd) -> Result<OwnedFd> {
        self.directory(name)?;
        move_mount(
            &mount,
            "",
            &self.0,
            name,
            MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH,
        )?;
        Ok(mount)
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        unmount(path_of(&self.0), UnmountFlags::DETACH).expect("the staging mount is attached");
    }
}

fn mount(context: &OwnedFd) -> Result<OwnedFd> {
    fsconfig_create(context)?;
    let flags = MountAttrFlags::MOUNT_ATTR_NOSUID | MountAttrFlags::MOUNT_ATTR_NODEV;
    Ok(fsmount(context, FsMountFlags::FSMOUNT_CLOEXEC, flags)?)
}

fn clone_mount(directory: &OwnedFd) -> Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_EMPTY_PATH;
    Ok(open_tree(directory, "", flags)?)
}

fn is_own(directory: &OwnedFd) -> Result<bool> {
    Ok(fstat(directory)?.st_uid == getuid().as_raw())
}
