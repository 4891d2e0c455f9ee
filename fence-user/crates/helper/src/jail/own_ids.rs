//! A user namespace that maps one user and every group, for mounts that show only that user's files
//! as anyone's. No process stays in it.

use std::fs::{self, File};
use std::os::fd::AsRawFd;

use anyhow::Result;
use fence_sys::fd::proc_link;
use fence_wire::channel::{Fd, Nothing};
use fence_wire::child::Fork;
use rustix::process::Uid;

/// Call it as root, whom no setting against unprivileged user namespaces stops. `None` if the host
/// allows none at all.
pub fn namespace_of(user: Uid) -> Result<Option<File>> {
    let child = Fork::named(c"fence-ids").start::<Nothing, Option<Fd>>(|parent| {
        let own_entry = match fence_sys::process::enter_new_user_namespace() {
            Ok(()) => Some(Fd(File::open("/proc/self")?.into())),
            Err(_) => None,
        };
        parent.send(&own_entry)?;
        match parent.receive()? {}
    })?;
    let Some(Fd(opened)) = child.channel().receive()? else {
        return Ok(None);
    };
    let entry = proc_link(opened.as_raw_fd());
    let user = user.as_raw();
    fs::write(entry.join("uid_map"), format!("{user} {user} 1"))?;
    fs::write(entry.join("gid_map"), format!("0 0 {}", u32::MAX))?;
    Ok(Some(File::open(entry.join("ns/user"))?))
}
