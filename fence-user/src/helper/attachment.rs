//! Puts the programs on a cgroup that is already running.

use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use anyhow::Result;
use fence_common::socket::Standing;

use super::connections;
use super::protocol::UnixGuard;
use super::registry::Entry;
use crate::kernel::{Cutter, Hook, Programs, security};
use crate::net::{self, Protocol};

/// Adds the programs that close the sockets of lookup daemons, by whichever means the kernel has.
pub fn add_unix_guard(programs: &mut Programs, cgroup: BorrowedFd) -> UnixGuard {
    // Some kernels load these and will not attach them. With no name listed yet, they refuse nothing.
    let attachable = |hooks: Vec<Hook>| {
        hooks
            .iter()
            .try_for_each(|hook| hook.link(cgroup).map(drop))?;
        Ok(hooks)
    };
    let by_module =
        security::has_bpf_module().then(|| programs.load_security_hooks().and_then(attachable));
    match by_module {
        Some(Ok(hooks)) => programs.hooks.extend(hooks),
        failed => match (programs.load_unix_connect_hook(), failed) {
            (Ok(hook), _) => programs.hooks.push(hook),
            (Err(_), Some(Err(error))) => return UnixGuard::Failed(format!("{error:#}")),
            (Err(_), _) => return UnixGuard::Absent,
        },
    }
    UnixGuard::Active
}

/// Attaches `hooks`, in place of any that a run which has ended left on the cgroup.
///
/// An audit gets links, which are returned, so that it ends with this process: without its resolver
/// it would break the target's lookups.
pub fn attach(
    hooks: &[Hook],
    cutter: &mut Cutter,
    folder: &Path,
    audit: bool,
) -> Result<Vec<OwnedFd>> {
    let (cgroup, replaced) = (File::open(folder)?, Entry::abandoned_on(folder)?);
    let is_enforced_already = !replaced.is_empty() && !audit;
    // Before, so that no open socket is refused for a moment, and after, for those made meanwhile.
    adopt_sockets(cutter, folder, is_enforced_already);
    let mut links = Vec::new();
    for hook in hooks {
        if audit {
            links.push(hook.link(cgroup.as_fd())?);
        } else {
            hook.attach(cgroup.as_fd())?;
        }
    }
    adopt_sockets(cutter, folder, is_enforced_already);
    if is_enforced_already {
        connections::disconnect_refused(cutter, folder);
    }
    replaced.into_iter().try_for_each(Entry::remove)?;
    Ok(links)
}

/// Sockets that were open on an unfenced cgroup are left alone. Under an earlier fence, one may have
/// been refused, or be part way through the name check, so there every outbound one starts over.
fn adopt_sockets(cutter: &mut Cutter, folder: &Path, is_enforced_already: bool) {
    if !is_enforced_already {
        return connections::sockets_in(folder)
            .for_each(|socket| cutter.adopt(&socket, Standing::EARLIER));
    }
    let listeners = crate::netlink::sockets::list(Protocol::Tcp, None).unwrap_or_default();
    let is_served = |port| {
        let mut listeners = listeners.iter();
        listeners.any(|socket| socket.peer.port() == 0 && socket.local.port() == port)
    };
    for socket in connections::sockets_in(folder) {
        let standing = match net::bound_to(&socket) {
            Some((Protocol::Tcp, local))
                if rustix::net::getpeername(&socket).is_ok() && !is_served(local.port()) =>
            {
                Standing::REFUSED
            }
            _ => Standing::IDLE,
        };
        cutter.adopt(&socket, standing);
    }
}
