//! Works out whether the jail's mounts will refuse a write.

use std::ffi::OsString;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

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
    pub needs_directory: bool,
}

/// The files as seen from one root directory.
struct View<'a> {
    root: OwnedFd,
    pins: &'a [OsString],
}

/// `root` is the caller's. A nested sandbox has other mounts than the jail, and a write is fence's
/// refusal only if both refuse it.
pub fn refused(
    root: &Path,
    path: &Path,
    effect: Effect,
    pins: &[OsString],
) -> Option<RefusedWrite> {
    let from = |root: &Path| {
        let root = fs::open(root, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok()?;
        View { root, pins }.refused(path, effect)
    };
    from("/".as_ref()).filter(|_| from(root).is_some())
}

impl View<'_> {
    fn refused(&self, path: &Path, effect: Effect) -> Option<RefusedWrite> {
        let has = |flag| matches!(effect, Effect::Open(flags) if flags & flag == flag);
        let is_exclusive = has(libc::O_CREAT | libc::O_EXCL);
        let follows = matches!(effect, Effect::Open(_) | Effect::Change)
            && !(is_exclusive || has(libc::O_NOFOLLOW));
        let file = match self.find(path, follows) {
            Ok(file) => file,
            Err(Errno::NOENT) if follows && path.is_symlink() && has(libc::O_CREAT) => {
                return self.new_name(&ResolvedPath::of(path).end, true);
            }
            Err(Errno::NOENT) => {
                return match effect {
                    Effect::MakeDirectory => self.new_name(path, false),
                    Effect::Create | Effect::Replace => self.new_name(path, true),
                    _ if has(libc::O_CREAT) => self.new_name(path, true),
                    _ => None,
                };
            }
            Err(_) => return None,
        };
        let refusal = |needs_directory| {
            let path = real_path(&file)?;
            Some(RefusedWrite {
                path,
                needs_directory,
            })
        };
        let is_refused = match effect {
            // These fail with EEXIST, fenced or not.
            Effect::MakeDirectory | Effect::Create => false,
            Effect::Open(_) if is_exclusive => false,
            Effect::Open(_) => {
                let writes = has(libc::O_WRONLY) || has(libc::O_RDWR) || has(libc::O_TRUNC);
                // A read-only mount does not stop writes to a device or a FIFO.
                let kind = FileType::from_raw_mode(fs::fstat(&file).ok()?.st_mode);
                writes && (kind.is_file() || has(libc::O_TMPFILE)) && is_closed(&file)
            }
            Effect::Change => is_closed(&file),
            Effect::Remove | Effect::Replace => {
                if is_closed(&self.find(path.parent()?, true).ok()?) {
                    return refusal(true);
                }
                let is_pinned = |path: PathBuf| self.pins.contains(&path.into());
                is_mount_point(&file) || real_path(&file).is_some_and(is_pinned)
            }
        };
        is_refused.then(|| refusal(false))?
    }

    fn new_name(&self, path: &Path, needs_directory: bool) -> Option<RefusedWrite> {
        let directory = self.find(path.parent()?, true).ok().filter(is_closed)?;
        Some(RefusedWrite {
            path: real_path(&directory)?.join(path.file_name()?),
            needs_directory,
        })
    }

    /// Follows no link in `/proc`, where `self` would mean this process and not the caller.
    fn find(&self, path: &Path, follows: bool) -> rustix::io::Result<OwnedFd> {
        let mut flags = OFlags::PATH | OFlags::CLOEXEC;
        flags.set(OFlags::NOFOLLOW, !follows);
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
            || fs::access(link(file), Access::WRITE_OK) == Err(Errno::ROFS))
}

fn is_mount_point(file: &OwnedFd) -> bool {
    fs::statx(file, "", AtFlags::EMPTY_PATH, StatxFlags::empty())
        .is_ok_and(|file| file.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
}

fn real_path(file: &OwnedFd) -> Option<PathBuf> {
    std::fs::read_link(link(file)).ok()
}

fn link(file: &OwnedFd) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}
