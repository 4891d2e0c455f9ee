//! `mount_setattr`, and Landlock's version.

use std::io;
use std::os::fd::{AsFd, AsRawFd};

use super::check;

/// Makes `mount` read-only, and with `recursive` every mount below it.
pub fn make_read_only(mount: impl AsFd, recursive: bool) -> io::Result<()> {
    set_flags(mount, libc::MOUNT_ATTR_RDONLY, 0, recursive)
}

/// Sets and clears `MOUNT_ATTR_` flags.
pub fn set_flags(mount: impl AsFd, set: u64, clear: u64, recursive: bool) -> io::Result<()> {
    let attributes = libc::mount_attr {
        attr_set: set,
        attr_clr: clear,
        propagation: 0,
        userns_fd: 0,
    };
    let flags = libc::AT_EMPTY_PATH | if recursive { libc::AT_RECURSIVE } else { 0 };
    let (fd, size) = (mount.as_fd().as_raw_fd(), size_of_val(&attributes));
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
