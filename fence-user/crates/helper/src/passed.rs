//! Restricts the IP sockets that a service manager passes to the job, so that they can only reply
//! to clients.

use std::collections::BTreeSet;
use std::os::fd::OwnedFd;
use std::path::PathBuf;

use anyhow::{Context, Result};
use fence_sys::cgroup::{self, Hierarchy};
use fence_sys::ip_socket::{Transport, bound_to};
use fence_sys::netlink;
use fence_wire::channel::Fd;

use crate::ebpf::Programs;
use crate::registry::Entry;

/// Marks `sockets` as passed, and attaches the programs for them to each cgroup that created one. A
/// socket is filtered by its creator's cgroup, so the job's own programs never see these.
pub fn guard(sockets: Vec<Fd>, programs: &Programs, entry: &mut Entry) -> Result<()> {
    let mut creators = BTreeSet::new();
    for Fd(socket) in &sockets {
        let (protocol, address) =
            bound_to(socket).context("a passed socket is neither TCP nor UDP")?;
        let creator = creator(socket, protocol, address.port()).with_context(|| {
            format!(
                "cannot fence the passed socket {address}/{protocol}: have the service bind it \
                 itself, with --listen"
            )
        })?;
        creators.insert(creator);
        programs.mark_passed(socket, protocol, address.port())?;
    }
    for creator in creators {
        entry.attach_elsewhere(&creator, &programs.passed_hooks)?;
    }
    Ok(())
}

fn creator(socket: &OwnedFd, protocol: Transport, port: u16) -> Result<PathBuf> {
    let inode = rustix::fs::fstat(socket)?.st_ino;
    let sockets = netlink::sockets::list(protocol, Some(port))
        .with_context(|| format!("the kernel has no {protocol}_diag"))?;
    let found = sockets.iter().find(|found| found.inode == inode);
    let id = found
        .and_then(|found| found.cgroup)
        .context("it is not open in this network namespace")?;
    let mut cgroups = cgroup::subtree(&Hierarchy::find()?.mount_point).into_iter();
    cgroups
        .find(|directory| cgroup::id(directory) == Some(id))
        .context("the cgroup that made it is out of reach")
}
