//! Works out whether the jail's mounts will refuse a write.

use std::ffi::OsString;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use fence_wire::jail::trace::Attempt;
use rustix::fs::{
    self, Access, AtFlags, FileType, Mode, OFlags, ResolveFlags, StatVfsMountFlags,
    StatxAttributes, StatxFlags,
};
use rustix::io::Errno;

use super::calls::Effect;
use crate::os::resolved_path::ResolvedPath;

pub struct RefusedWrite {
    /// With its symlinks resolved.
    pub path: PathBuf,
    pub attempt: Attempt,
}

/// The files as seen from one root directory.
struct View<'a> {
    root: OwnedFd,
    /// The directories that can be neither renamed nor removed.
    unrenamable: &'a [OsString],
}

/// `root` is the calling thread's. A nested sandbox has other mounts than the jail, and a write is fence's
/// refusal only if both refuse it.
pub fn refused(
    root: &Path,
    path: &Path,
    effect: Effect,
    unrenamable: &[OsString],
) -> Option<RefusedWrite> {
    let from = |root: &Path| {
        let root = fs::open(root, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok()?;
        View { root, unrenamable }.refused(path, effect)
    };
    let in_jail = from("/".as_ref())?;
    from(root).is_some().then_some(in_jail)
}

/// What to do with a symlink at the end of a path.
#[derive(Clone, Copy, PartialEq)]
enum LastLink {
    Follow,
    Keep,
}

impl View<'_> {
    fn refused(&self, path: &Path, effect: Effect) -> Option<RefusedWrite> {
        let last_link = match effect {
            Effect::Open(_) if effect.is_exclusive() || effect.has(libc::O_NOFOLLOW) => {
                LastLink::Keep
            }
            Effect::Open(_) | Effect::Change => LastLink::Follow,
            _ => LastLink::Keep,
        };
        match self.find(path, last_link) {
            Ok(file) => Some(RefusedWrite {
                attempt: self.refused_change(&file, path, effect)?,
                path: real_path(&file)?,
            }),
            // Opening a dangling symlink creates its target.
            Err(Errno::NOENT) if last_link == LastLink::Follow && path.is_symlink() => {
                self.refused_creation(&ResolvedPath::of(path).end, effect)
            }
            Err(Errno::NOENT) => self.refused_creation(path, effect),
            Err(_) => None,
        }
    }

    /// For a `path` that exists, and is open as `file`.
    fn refused_change(&self, file: &OwnedFd, path: &Path, effect: Effect) -> Option<Attempt> {
        let is_refused = match effect {
            // These fail with EEXIST, fenced or not.
            Effect::MakeDirectory | Effect::Create => false,
            Effect::Open(_) if effect.is_exclusive() => false,
            Effect::Open(_) => {
                let writes = [libc::O_WRONLY, libc::O_RDWR, libc::O_TRUNC]
                    .into_iter()
                    .any(|flag| effect.has(flag));
                // A read-only mount does not stop writes to a device or a FIFO.
                let kind = FileType::from_raw_mode(fs::fstat(file).ok()?.st_mode);
                writes && (kind.is_file() || effect.has(libc::O_TMPFILE)) && is_closed(file)
            }
            Effect::Change => is_closed(file),
            Effect::Remove | Effect::Replace => {
                let directory = self.find(path.parent()?, LastLink::Follow).ok()?;
                if is_closed(&directory) {
                    return Some(Attempt::WriteToDirectory);
                }
                let is_unrenamable = |path: PathBuf| self.unrenamable.contains(&path.into());
                is_mount_point(file) || real_path(file).is_some_and(is_unrenamable)
            }
        };
        is_refused.then_some(Attempt::Write)
    }

    /// For a `path` that does not exist.
    fn refused_creation(&self, path: &Path, effect: Effect) -> Option<RefusedWrite> {
        let attempt = match effect {
            Effect::MakeDirectory => Attempt::Write,
            Effect::Create | Effect::Replace => Attempt::WriteToDirectory,
            Effect::Open(_) if effect.has(libc::O_CREAT) => Attempt::WriteToDirectory,
            Effect::Open(_) | Effect::Change | Effect::Remove => return None,
        };
        let directory = self.find(path.parent()?, LastLink::Follow).ok()?;
        if !is_closed(&directory) {
            return None;
        }
        Some(RefusedWrite {
            path: real_path(&directory)?.join(path.file_name()?),
            attempt,
        })
    }

    /// Follows no link in `/proc`, where `self` would mean this process and not the calling one.
    fn find(&self, path: &Path, last_link: LastLink) -> rustix::io::Result<OwnedFd> {
        let mut flags = OFlags::PATH | OFlags::CLOEXEC;
        flags.set(OFlags::NOFOLLOW, last_link == LastLink::Keep);
        let inside = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
        fs::openat2(&self.root, path, flags, Mode::empty(), inside)
    }
}

/// Whether `file` is on a read-only mount, and the user could otherwise change it. A write that its
/// permissions forbid, as Python's to `/usr/lib`, would fail without fence too.
fn is_closed(file: &OwnedFd) -> bool {
    let is_own = |file: fs::Stat| file.st_uid == rustix::process::getuid().as_raw();
    fs::fstatvfs(file).is_ok_and(|mount| mount.f_flag.contains(StatVfsMountFlags::RDONLY))
        && (fs::fstat(file).is_ok_and(is_own)
            || fs::access(fence_sys::fd::proc_link(file.as_raw_fd()), Access::WRITE_OK)
                == Err(Errno::ROFS))
}

fn is_mount_point(file: &OwnedFd) -> bool {
    fs::statx(file, "", AtFlags::EMPTY_PATH, StatxFlags::empty())
        .is_ok_and(|file| file.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
}

fn real_path(file: &OwnedFd) -> Option<PathBuf> {
    fence_sys::fd::current_path(file.as_raw_fd()).ok()
}
