//! A user namespace in which a child can mount, and in which its user and group keep their ids.

use std::fs::{self, File};
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Mutex;

use anyhow::Result;
use fence_wire::channel::{Fd, Nothing};
use fence_wire::child::Fork;
use nix::sched::{CloneFlags, setns, unshare};
use rustix::process::{getgid, getuid};

/// The kernel maps uid 0 only for a process with `CAP_SETFCAP`, so root makes its namespace early.
static RESERVED: Mutex<Option<Fd>> = Mutex::new(None);

/// Call it as root, before giving up capabilities. Where that fails, so will [`enter`].
pub(super) fn reserve() {
    let make = || -> Result<Fd> {
        let child = Fork::named(c"namespace-maker").start::<Nothing, Fd>(|parent| {
            create()?;
            Ok(parent.send(&Fd(File::open("/proc/self/ns/user")?.into()))?)
        })?;
        Ok(child.channel().receive()?)
    };
    let namespace = make().ok();
    *RESERVED.lock().unwrap() = namespace;
}

pub(super) fn release() {
    RESERVED.lock().unwrap().take();
}

/// What a child must keep open to call [`enter`].
pub fn descriptor() -> Option<RawFd> {
    Some(RESERVED.lock().unwrap().as_ref()?.0.as_raw_fd())
}

/// Moves this process into such a user namespace, and into a new mount namespace.
pub fn enter() -> Result<()> {
    match RESERVED.lock().unwrap().as_ref() {
        Some(Fd(namespace)) => setns(namespace, CloneFlags::CLONE_NEWUSER)?,
        None => create()?,
    }
    Ok(unshare(CloneFlags::CLONE_NEWNS)?)
}

fn create() -> Result<()> {
    let uid = getuid().as_raw();
    let gid = getgid().as_raw();
    unshare(CloneFlags::CLONE_NEWUSER)?;
    // After a change of user, root owns the files below until this is set.
    nix::sys::prctl::set_dumpable(true)?;
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("{uid} {uid} 1"))?;
    Ok(fs::write("/proc/self/gid_map", format!("{gid} {gid} 1"))?)
}
