//! `mount_setattr`, `statmount`, and Landlock's version.

use std::io;
use std::os::fd::{AsFd, AsRawFd};

use rustix::mount::MountPropagationFlags;

use super::check;

/// Which mounts a change applies to.
#[derive(Clone, Copy)]
pub enum Extent {
    OneMount,
    /// The mount, and every mount below it.
    WholeTree,
}

/// Sets `MOUNT_ATTR_` flags.
pub fn set_flags(mount: impl AsFd, flags: u64, extent: Extent) -> io::Result<()> {
    change_flags(mount, flags, 0, extent)
}

pub fn make_read_only(mount: impl AsFd, extent: Extent) -> io::Result<()> {
    set_flags(mount, libc::MOUNT_ATTR_RDONLY, extent)
}

pub fn make_writable(mount: impl AsFd) -> io::Result<()> {
    change_flags(mount, 0, libc::MOUNT_ATTR_RDONLY, Extent::OneMount)
}

/// Gives a detached mount the ids of `user_namespace`. A file whose owner is not mapped there cannot be
/// changed through the mount, and no capability applies to it.
pub fn map_ids(mount: impl AsFd, user_namespace: impl AsFd) -> io::Result<()> {
    let attributes = libc::mount_attr {
        attr_set: libc::MOUNT_ATTR_IDMAP,
        attr_clr: 0,
        propagation: 0,
        userns_fd: user_namespace.as_fd().as_raw_fd() as u64,
    };
    set_attributes(mount, attributes, Extent::OneMount)
}

/// Ends all propagation to and from `tree`. A clone is otherwise a peer of the mount that was cloned.
pub fn make_private(tree: impl AsFd) -> io::Result<()> {
    set_propagation(tree, MountPropagationFlags::PRIVATE, Extent::WholeTree)
}

/// Has what is mounted on `mount` later appear on its future copies too.
pub fn make_shared(mount: impl AsFd, extent: Extent) -> io::Result<()> {
    set_propagation(mount, MountPropagationFlags::SHARED, extent)
}

fn set_propagation(
    mount: impl AsFd,
    kind: MountPropagationFlags,
    extent: Extent,
) -> io::Result<()> {
    let attributes = libc::mount_attr {
        attr_set: 0,
        attr_clr: 0,
        propagation: kind.bits().into(),
        userns_fd: 0,
    };
    set_attributes(mount, attributes, extent)
}

fn change_flags(mount: impl AsFd, set: u64, clear: u64, extent: Extent) -> io::Result<()> {
    let attributes = libc::mount_attr {
        attr_set: set,
        attr_clr: clear,
        propagation: 0,
        userns_fd: 0,
    };
    set_attributes(mount, attributes, extent)
}

fn set_attributes(
    mount: impl AsFd,
    attributes: libc::mount_attr,
    extent: Extent,
) -> io::Result<()> {
    let flags = match extent {
        Extent::OneMount => libc::AT_EMPTY_PATH,
        Extent::WholeTree => libc::AT_EMPTY_PATH | libc::AT_RECURSIVE,
    };
    let fd = mount.as_fd().as_raw_fd();
    let size = size_of_val(&attributes);
    // SAFETY: the path is NUL-terminated and `size` is the size of `attributes`. Both outlive the
    // call, which only reads them.
    check(unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            fd,
            c"".as_ptr(),
            flags,
            &attributes,
            size,
        )
    })
    .map(drop)
}

/// What [`describe`] finds.
pub struct Mount {
    /// The device number of its filesystem.
    pub device: u64,
    /// The mount that it is mounted on. For the first in a namespace, that is itself.
    pub parent: u64,
}

/// Looks up a mount of this namespace by its 64-bit id. Needs Linux 6.8.
pub fn describe(id: u64) -> io::Result<Mount> {
    const SYS_STATMOUNT: libc::c_long = 457;
    const SUPERBLOCK_AND_MOUNT: u64 = 1 | 2;

    /// `struct mnt_id_req`
    #[repr(C)]
    struct Request {
        size: u32,
        spare: u32,
        id: u64,
        wanted: u64,
    }

    /// The start of `struct statmount`.
    #[repr(C)]
    #[derive(Default)]
    struct Answer {
        header: [u64; 2],
        major: u32,
        minor: u32,
        superblock: [u64; 2],
        id: u64,
        parent: u64,
    }

    let request = Request {
        size: size_of::<Request>() as u32,
        spare: 0,
        id,
        wanted: SUPERBLOCK_AND_MOUNT,
    };
    let mut answer = Answer::default();
    // SAFETY: the kernel reads `request`, and writes at most the given size of `answer`, in which every
    // bit pattern is valid.
    check(unsafe { libc::syscall(SYS_STATMOUNT, &request, &mut answer, size_of::<Answer>(), 0) })?;
    Ok(Mount {
        device: libc::makedev(answer.major, answer.minor),
        parent: answer.parent,
    })
}

/// The running kernel's Landlock ABI version, or zero if it has none. The `landlock` crate does not
/// expose this.
pub fn landlock_abi() -> u32 {
    const VERSION: u32 = 1;
    // SAFETY: with `LANDLOCK_CREATE_RULESET_VERSION`, a null pointer and size zero, the call
    // accesses no memory and creates no descriptor.
    let abi =
        unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0_usize, 0_usize, VERSION) };
    u32::try_from(abi).unwrap_or(0)
}
