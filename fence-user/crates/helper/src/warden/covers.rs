//! Mounts in the running jail, as the keeper asks.
//!
//! Each path is opened with the user's rights and no symlink followed, and the mount goes on that
//! descriptor. Nothing is made writable, only a deleted file of the user's is unmounted, and a clone has all
//! the mounts below it, so no request reveals more than the user had.
//!
//! Each clone is made private: as a peer of the host's mount, it
//! would pass the next mount on to the host.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use fence_sys::fd::current_path;
use fence_sys::mount::{Extent, make_private, make_read_only, set_flags};
use fence_wire::warden::Cover;
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, Statx, mkdirat, openat, openat2};
use rustix::mount::{MoveMountFlags, UnmountFlags, move_mount, unmount};
use rustix::process::{chroot, fchdir, getuid};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use super::host;
use crate::jail::{Entrance, calls};

/// How often to try covering a file that its user keeps replacing.
const MAX_TRIES: usize = 20;
/// Each takes two descriptors.
const MAX_ROOTS: usize = 100;

pub struct Covers {
    jail: Entrance,
    own_namespace: File,
    own_root: OwnedFd,
    /// How many names have been made in the jail's hidden tmpfs.
    names_made: u64,
    roots: Vec<Root>,
}

/// If the user renames a root, the job may go on having it under its first name.
struct Root {
    first_name: PathBuf,
    users: OwnedFd,
    jobs: OwnedFd,
}

/// A path in the jail.
#[derive(Clone, Copy)]
enum Route<'a> {
    Absolute(&'a Path),
    /// Below the root with this number.
    InRoot(usize, &'a Path),
}

/// What to do if the job has a mount at the path already.
#[derive(Clone, Copy, PartialEq)]
pub enum IfMounted {
    Keep,
    Cover,
}

impl Covers {
    pub fn new(jail: Entrance) -> io::Result<Self> {
        Ok(Self {
            jail,
            own_namespace: File::open("/proc/self/ns/mnt")?,
            own_root: host::open_directory("/".as_ref())?,
            names_made: 0,
            roots: Vec::new(),
        })
    }

    /// Has [`Self::cover`] find the job's way to the paths in `path`, whatever the user calls it later.
    pub fn add_root(&mut self, path: &Path) {
        if self.roots.len() < MAX_ROOTS
            && let Ok(users) = host::open_directory(path)
            && let Ok(Some(jobs)) = self.open(Route::Absolute(path))
        {
            self.roots.push(Root {
                first_name: path.into(),
                users,
                jobs,
            });
        }
    }

    /// Does nothing if the job has nothing at `path`.
    pub fn cover(&mut self, path: &Path, cover: &Cover, if_mounted: IfMounted) -> Result<()> {
        let mut result = Ok(());
        for route in self.routes_to(path) {
            let mut covered = self.cover_newest(path, route, cover, if_mounted);
            if covered.is_err() && matches!(cover, Cover::Bind { .. }) {
                let read_only = self.cover_newest(path, route, &Cover::ReadOnly, if_mounted);
                covered = read_only.and(covered.context("it is read-only instead"));
            }
            result = result.and(covered);
        }
        result
    }

    fn routes_to<'a>(&self, path: &'a Path) -> Vec<Route<'a>> {
        let mut routes = vec![Route::Absolute(path)];
        for (number, root) in self.roots.iter().enumerate() {
            if let Ok(name) = current_path(root.users.as_raw_fd())
                && name != root.first_name
                && let Ok(inside) = path.strip_prefix(name)
            {
                routes.push(Route::InRoot(number, inside));
            }
        }
        routes
    }

    /// Keeps `directory` from being renamed, which the kernel refuses for one that is a mount point anywhere
    /// in the namespace. The mount goes on a hidden clone, so that files can still be moved in and out.
    pub fn prevent_rename(&mut self, directory: &Path) -> Result<()> {
        let Some(target) = self.open(Route::Absolute(directory))? else {
            return Ok(());
        };
        let name = self.new_name();
        mkdirat(&self.jail.hidden, &name, Mode::RWXU)?;
        self.inside(|| {
            for _ in 0..2 {
                let place = host::open_at(&self.jail.hidden, name.as_ref(), OFlags::PATH)?;
                attach(&clone(&target, Extent::OneMount)?, &place)?;
            }
            Ok(())
        })
    }

    /// The kernel refuses a mount on a file that has been replaced since it was opened.
    fn cover_newest(
        &mut self,
        path: &Path,
        route: Route,
        cover: &Cover,
        mut if_mounted: IfMounted,
    ) -> Result<()> {
        for _ in 0..MAX_TRIES {
            let Some(target) = self.open(route)? else {
                return Ok(());
            };
            let status = host::status(&target, "")?;
            if host::is_mount_root(&status) {
                if is_users_deleted_file(&status) && matches!(cover, Cover::Bind { .. }) {
                    self.unmount(&target)?;
                    if_mounted = IfMounted::Cover;
                    continue;
                }
                if if_mounted == IfMounted::Keep && !is_outdated(path, cover, &status) {
                    return Ok(());
                }
            }
            match self.mount(cover, &target, &status) {
                Err(_) if host::status(&target, "")?.stx_nlink == 0 => {}
                result => return result,
            }
        }
        anyhow::bail!("it keeps being replaced")
    }

    fn mount(&mut self, cover: &Cover, target: &OwnedFd, status: &Statx) -> Result<()> {
        match cover {
            Cover::Hide | Cover::Text(_) if host::is_directory(status) => {
                let empty = calls::tmpfs("0700")?;
                make_read_only(&empty, Extent::OneMount)?;
                self.inside(|| attach(&empty, target))
            }
            Cover::Hide => self.mount_text("", Mode::from_raw_mode(0o444), target),
            // Some tools refuse a file of passwords that others could read.
            Cover::Text(text) => self.mount_text(text, Mode::RUSR, target),
            Cover::ReadOnly => self.inside(|| {
                let tree = clone(target, Extent::WholeTree)?;
                make_read_only(&tree, Extent::WholeTree)?;
                attach(&tree, target)
            }),
            Cover::Bind { source, read_only } => {
                let tree = clone_source(source.as_ref())
                    .with_context(|| format!("cannot open {}", source.display()))?;
                if *read_only {
                    make_read_only(&tree, Extent::WholeTree)?;
                }
                self.inside(|| attach(&tree, target))
            }
        }
    }

    fn mount_text(&mut self, text: &str, mode: Mode, target: &OwnedFd) -> Result<()> {
        let name = self.new_name();
        let flags = OFlags::CREATE | OFlags::EXCL | OFlags::WRONLY | OFlags::CLOEXEC;
        let mut file = File::from(openat(&self.jail.hidden, &name, flags, mode)?);
        file.write_all(text.as_bytes())?;
        self.inside(|| {
            let mount = clone(&file, Extent::OneMount)?;
            make_read_only(&mount, Extent::OneMount)?;
            attach(&mount, target)
        })
    }

    fn unmount(&self, mount: &OwnedFd) -> Result<()> {
        // The call takes only a path, and this one leads nowhere else.
        let link = fence_sys::fd::proc_link(mount.as_raw_fd());
        let link = link.strip_prefix("/")?;
        self.inside(|| {
            fchdir(&self.own_root)?;
            Ok(unmount(link, UnmountFlags::DETACH)?)
        })
    }

    /// What the job has there, if anything.
    fn open(&self, route: Route) -> io::Result<Option<OwnedFd>> {
        let (top, path) = match route {
            Route::Absolute(path) => (self.jail.root.as_fd(), path),
            Route::InRoot(number, inside) => (self.roots[number].jobs.as_fd(), inside),
        };
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let resolve = ResolveFlags::IN_ROOT | ResolveFlags::NO_SYMLINKS;
        let opened = openat2(top, path, flags, Mode::empty(), resolve);
        match opened.map_err(io::Error::from) {
            Err(error) if host::is_absent(&error) => Ok(None),
            opened => opened.map(Some),
        }
    }

    fn new_name(&mut self) -> String {
        self.names_made += 1;
        format!("warden-{}", self.names_made)
    }

    /// Calls `work` in the jail's mount namespace. It must look up no path there.
    fn inside(&self, work: impl FnOnce() -> Result<()>) -> Result<()> {
        let enter =
            |namespace| move_into_link_name_space(namespace, Some(LinkNameSpaceType::Mount));
        enter(self.jail.namespace.as_fd())?;
        let result = work();
        // Entering a namespace also changes the root.
        enter(self.own_namespace.as_fd())
            .and_then(|()| fchdir(&self.own_root))
            .and_then(|()| chroot("."))
            .expect("the warden can return to its own mount namespace");
        result
    }
}

/// Nothing can be mounted on a deleted file. Its mount is left if it sits in an overlay.
fn is_users_deleted_file(file: &Statx) -> bool {
    let is_regular = u32::from(file.stx_mode) & libc::S_IFMT == libc::S_IFREG;
    is_regular && file.stx_nlink == 0 && file.stx_uid == getuid().as_raw()
}

/// Whether the job is to have the user's own file at `path`, and has an older one.
fn is_outdated(path: &Path, cover: &Cover, mounted: &Statx) -> bool {
    let identity = |it: &Statx| (it.stx_dev_major, it.stx_dev_minor, it.stx_ino);
    matches!(cover, Cover::Bind { source, .. } if path == source)
        && host::status(CWD, path).is_ok_and(|newest| identity(&newest) != identity(mounted))
}

fn clone_source(path: &Path) -> Result<OwnedFd> {
    let source = host::open(path)?;
    let status = host::status(&source, "")?;
    // A clone lacks the unbindable mounts below it, and so shows what those hide.
    ensure!(
        !host::is_directory(&status) || status.stx_uid == getuid().as_raw(),
        "it is another user's directory"
    );
    clone(source, Extent::WholeTree)
}

fn clone(source: impl AsFd, extent: Extent) -> Result<OwnedFd> {
    let tree = match extent {
        Extent::OneMount => calls::copy_one(source, "".as_ref())?,
        Extent::WholeTree => calls::copy_tree(source, "".as_ref())?,
    };
    make_private(&tree)?;
    set_flags(&tree, libc::MOUNT_ATTR_NOSUID, Extent::WholeTree)?;
    Ok(tree)
}

fn attach(mount: &OwnedFd, target: &OwnedFd) -> Result<()> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    move_mount(mount, "", target, "", flags).context("cannot mount on it")
}
