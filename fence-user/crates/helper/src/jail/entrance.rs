//! What the jail's first process hands the warden, so that it can mount in the running jail.

use std::fs::File;
use std::os::fd::OwnedFd;

use anyhow::Result;
use fence_sys::mount::{Extent, make_shared};
use fence_wire::channel::Fd;
use rustix::fs::{Mode, OFlags};
use rustix::process::{PidfdFlags, getpid, pidfd_open};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct Entrance {
    /// A pidfd of the jail's first process, which is the last of the jail to go.
    pub process: Fd,
    pub namespace: Fd,
    pub root: Fd,
    /// A tmpfs in the jail to which no path leads.
    pub hidden: Fd,
}

/// The jail's mount namespace. Open it before the caller's plan can put something else at its path.
pub(super) struct Namespace(File);

impl Namespace {
    pub fn open() -> Result<Self> {
        Ok(Self(File::open("/proc/self/ns/mnt")?))
    }
}

impl Entrance {
    /// Call it once the mounts are made.
    pub(super) fn new(Namespace(namespace): Namespace, hidden: OwnedFd) -> Result<Self> {
        let root = rustix::fs::open("/", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        Ok(Self {
            process: Fd(pidfd_open(getpid(), PidfdFlags::empty())?),
            namespace: Fd(namespace.into()),
            root: Fd(root),
            hidden: Fd(hidden),
        })
    }

    /// Lets later mounts reach the namespaces that the job makes. Those belong to another user namespace, so
    /// the kernel passes mounts only that way. The host is no peer of any of these mounts.
    pub(super) fn share_with_sandboxes(&self) -> Result<()> {
        make_shared(&self.root, Extent::WholeTree)?;
        Ok(make_shared(&self.hidden, Extent::OneMount)?)
    }
}
