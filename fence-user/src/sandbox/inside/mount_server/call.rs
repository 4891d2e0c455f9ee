//! One mount call: its arguments, copied out of the caller's memory, and how a deputy makes it.

use std::ffi::{CStr, CString};
use std::os::fd::{OwnedFd, RawFd};

use fence_sys::seccomp::Call;
use fence_wire::jail_paths::SOCKETS;
use rustix::fs::{AtFlags, CWD, FileType, StatxFlags, statx};
use rustix::io::Errno;
use rustix::mount::{
    MountFlags, MoveMountFlags, OpenTreeFlags, UnmountFlags, mount, move_mount, open_tree, unmount,
};
use rustix::process::pivot_root;

use crate::sandbox::inside::calling_thread::CallingThread;

const STATX_MNT_ID_UNIQUE: StatxFlags = StatxFlags::from_bits_retain(0x4000);
const PROPAGATION: u64 = libc::MS_SHARED | libc::MS_PRIVATE | libc::MS_SLAVE | libc::MS_UNBINDABLE;

pub enum MountCall {
    /// Mounts a new filesystem, or changes the flags of a mount.
    Mount {
        source: CString,
        target: CString,
        filesystem: CString,
        flags: MountFlags,
        options: CString,
    },
    /// Moves a mount, or binds a copy of one.
    Attach {
        source: Place,
        target: Place,
        flags: MoveMountFlags,
    },
    Unmount(CString, UnmountFlags),
    PivotRoot {
        new_root: CString,
        put_old: CString,
    },
}

/// The arguments of an `open_tree`.
pub struct Place {
    directory: RawFd,
    path: CString,
    flags: OpenTreeFlags,
}

/// The filesystem of the job's `/run/fence`, by its device number.
#[derive(Clone, Copy)]
pub struct OwnDirectory(u64);

impl MountCall {
    pub fn read(call: &Call) -> Result<Self, Errno> {
        let thread = CallingThread(call);
        match call.number {
            libc::SYS_mount => Self::read_mount(&thread),
            libc::SYS_move_mount => Self::read_move(&thread),
            libc::SYS_umount2 => {
                let flags = UnmountFlags::from_bits_retain(thread.argument(1) as u32);
                Ok(Self::Unmount(text(&thread, 0)?, flags))
            }
            libc::SYS_pivot_root => Ok(Self::PivotRoot {
                new_root: text(&thread, 0)?,
                put_old: text(&thread, 1)?,
            }),
            _ => Err(Errno::NOSYS),
        }
    }

    /// Tests the flags in the order in which the kernel does.
    fn read_mount(thread: &CallingThread) -> Result<Self, Errno> {
        let mut flags = thread.argument(3);
        if flags & libc::MS_MGC_MSK == libc::MS_MGC_VAL {
            flags &= !libc::MS_MGC_MSK;
        }
        let has = |flag| flags & flag != 0;
        let source = text(thread, 0)?;
        let target = text(thread, 1)?;
        let moves = has(libc::MS_MOVE) && !has(PROPAGATION);
        if has(libc::MS_REMOUNT) || !(has(libc::MS_BIND) || moves) {
            return Ok(Self::Mount {
                source,
                target,
                filesystem: text(thread, 2)?,
                flags: MountFlags::from_bits_retain(flags as u32),
                options: text(thread, 4)?,
            });
        }
        let mut copying = OpenTreeFlags::empty();
        if has(libc::MS_BIND) {
            copying = OpenTreeFlags::OPEN_TREE_CLONE;
            copying.set(OpenTreeFlags::AT_RECURSIVE, has(libc::MS_REC));
        }
        let place = |path, flags| Place {
            directory: libc::AT_FDCWD,
            path,
            flags,
        };
        Ok(Self::Attach {
            source: place(source, copying),
            target: place(target, OpenTreeFlags::AT_NO_AUTOMOUNT),
            flags: MoveMountFlags::empty(),
        })
    }

    fn read_move(thread: &CallingThread) -> Result<Self, Errno> {
        let flags = MoveMountFlags::from_bits_retain(thread.argument(4) as u32);
        let place = |position, follows, may_be_empty| {
            let mut lookup = OpenTreeFlags::empty();
            lookup.set(OpenTreeFlags::AT_SYMLINK_NOFOLLOW, !flags.contains(follows));
            lookup.set(OpenTreeFlags::AT_EMPTY_PATH, flags.contains(may_be_empty));
            Ok(Place {
                directory: thread.argument(position) as RawFd,
                path: text(thread, position + 1)?,
                flags: lookup,
            })
        };
        Ok(Self::Attach {
            source: place(
                0,
                MoveMountFlags::MOVE_MOUNT_F_SYMLINKS,
                MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH,
            )?,
            target: place(
                2,
                MoveMountFlags::MOVE_MOUNT_T_SYMLINKS,
                MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH,
            )?,
            flags,
        })
    }

    /// Call it in the deputy.
    pub fn make(self, own_directory: OwnDirectory) -> Result<(), Errno> {
        match self {
            Self::Mount {
                source,
                target,
                filesystem,
                flags,
                options,
            } => mount(source, target, filesystem, flags, &*options),
            Self::Attach {
                source,
                target,
                flags,
            } => {
                // The target is opened once, so that it cannot change after the check.
                let target = target.open()?;
                // Landlock lets the job use every socket in that directory, so a host socket must not be
                // mounted there.
                if own_directory.holds_file(&target).map_err(|_| Errno::PERM)? {
                    return Err(Errno::PERM);
                }
                let by_descriptor = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH
                    | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
                move_mount(source.open()?, "", target, "", flags | by_descriptor)
            }
            Self::Unmount(target, flags) => unmount(target, flags),
            Self::PivotRoot { new_root, put_old } => pivot_root(new_root, put_old),
        }
    }
}

impl Place {
    fn open(&self) -> Result<OwnedFd, Errno> {
        let flags = self.flags | OpenTreeFlags::OPEN_TREE_CLOEXEC;
        if self.directory == libc::AT_FDCWD || self.path.as_bytes().starts_with(b"/") {
            return open_tree(CWD, &self.path, flags);
        }
        let directory = fence_sys::fd::copy(self.directory, 0).map_err(|_| Errno::BADF)?;
        open_tree(directory, &self.path, flags)
    }
}

impl OwnDirectory {
    pub fn find() -> Result<Self, Errno> {
        Ok(Self(rustix::fs::stat(SOCKETS)?.st_dev))
    }

    /// Whether `target` is one of its files, or is mounted on one. Directories do not count, since
    /// [`SOCKETS`] has none in it, and Landlock passes over a directory that a mount covers.
    fn holds_file(self, target: &OwnedFd) -> std::io::Result<bool> {
        let wanted = StatxFlags::TYPE | STATX_MNT_ID_UNIQUE;
        let file = statx(target, "", AtFlags::EMPTY_PATH, wanted)?;
        if FileType::from_raw_mode(file.stx_mode.into()).is_dir() {
            return Ok(false);
        }
        let mut id = file.stx_mnt_id;
        loop {
            let mount = fence_sys::mount::describe(id)?;
            if mount.device == self.0 {
                return Ok(true);
            }
            if mount.parent == id {
                return Ok(false);
            }
            id = mount.parent;
        }
    }
}

/// The string in an argument. A null pointer counts as an empty one.
fn text(thread: &CallingThread, position: u8) -> Result<CString, Errno> {
    if thread.argument(position) == 0 {
        return Ok(CString::default());
    }
    let bytes = thread
        .memory(position, libc::PATH_MAX as usize)
        .ok_or(Errno::FAULT)?;
    let text = CStr::from_bytes_until_nul(&bytes).map_err(|_| Errno::NAMETOOLONG)?;
    Ok(text.into())
}
