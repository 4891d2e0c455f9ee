//! The host's files as they were before any step of the plan, for the steps to clone from.
//!
//! The kernel clones a path in time that grows with the mounts beside it. Nothing is mounted in this
//! view, so a plan takes time in proportion to its length, and holds no descriptor for a later step.

use std::fs;
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use anyhow::Result;
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
use rustix::io::{Errno, retry_on_intr};
use rustix::mount::{UnmountFlags, unmount};

use super::calls::{attach, copy_tree};

pub struct HostView(OwnedFd);

impl HostView {
    pub fn take() -> Result<Self> {
        copy_tree(CWD, "/".as_ref()).map(Self)
    }

    /// Before Linux 6.15, only an attached mount can be cloned.
    pub fn attach_in(&self, directory: &Path) -> Result<()> {
        let place = directory.join("host");
        fs::create_dir(&place)?;
        attach(&self.0, place)
    }

    /// Clones `path`, with the mounts below it. A symlink above it stays in the view.
    pub fn copy_tree(&self, path: &Path) -> Result<OwnedFd> {
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        // The kernel asks for another try if anything was renamed while it resolved a `..`.
        let open = || match openat2(&self.0, path, flags, Mode::empty(), ResolveFlags::IN_ROOT) {
            Err(Errno::AGAIN) => Err(Errno::INTR),
            opened => opened,
        };
        let file = retry_on_intr(open).map_err(io::Error::from)?;
        copy_tree(file, "".as_ref())
    }

    /// Takes the view out of the jail. Unmounting needs a path, so it is first moved to `directory`.
    pub fn remove(self, directory: &Path) -> Result<()> {
        attach(&self.0, directory)?;
        Ok(unmount(directory, UnmountFlags::DETACH)?)
    }
}
