//! `fence attach`: attaches the eBPF programs to an existing cgroup.

use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use anyhow::{Result, ensure};
use fence_common::socket::Status;

use crate::connections;
use crate::ebpf::{Hook, Programs, Resetter, Subject, security};
use crate::protocol::{Loaded, Options, Reply, Request, RunId, UnixGuard};
use crate::registry::{self, Entry};
use crate::socket::{Transport, bound_to};
use crate::supervisor::Supervisor;

pub fn serve(
    supervisor: &Supervisor,
    id: &RunId,
    directory: &Path,
    options: Options,
) -> Result<()> {
    let (cgroup, facts) = (File::open(directory)?, registry::btf_facts()?);
    let mut programs = Programs::load(cgroup.as_fd(), Subject::Attachment, facts, options)?;
    let loaded = Loaded {
        cgroup: directory.into(),
        init: None,
        unix_guard: match options.filter_unix_sockets {
            true => add_unix_guard(&mut programs, cgroup.as_fd()),
            false => UnixGuard::Absent,
        },
    };
    let mut resetter = supervisor.send_maps(&mut programs, loaded, options)?;
    let request = supervisor.0.receive()?;
    ensure!(matches!(request, Request::Attach), "nothing was attached");
    // Record the programs before attaching them, so that they can be detached if this process dies.
    let entry = Entry::for_attachment(id, directory, &programs.hooks, options.audit)?;
    let attached = attach(&programs.hooks, &mut resetter, directory, options.audit)
        .and_then(|links| Ok(supervisor.0.send(&Reply::Attached).map(|()| links)?));
    let must_detach = attached.is_err()
        || matches!(
            supervisor.next_request(&mut resetter, directory),
            Some((Request::Finish, _))
        );
    let attached = attached.map(drop);
    if must_detach || options.audit {
        entry.remove()?;
    }
    attached
}

/// Adds the programs that block the Unix sockets of name-lookup daemons: the BPF LSM hooks if they
/// work, otherwise the cgroup connect hook.
fn add_unix_guard(programs: &mut Programs, cgroup: BorrowedFd) -> UnixGuard {
    // Some kernels load the LSM programs but refuse to attach them, so try a temporary link. It
    // blocks nothing, because `UNIX_NAMES` is still empty.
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

/// Attaches `hooks`, then detaches any programs that an earlier, ended run left on the cgroup.
///
/// In audit mode nothing is replaced, and the programs are attached with BPF links, which are
/// returned. They then detach when this process exits. If they outlived their resolver, the
/// target's DNS lookups would fail.
fn attach(
    hooks: &[Hook],
    resetter: &mut Resetter,
    directory: &Path,
    audit: bool,
) -> Result<Vec<OwnedFd>> {
    let (cgroup, mut replaced) = (File::open(directory)?, Entry::abandoned_on(directory)?);
    replaced.retain(|_| !audit);
    let is_enforced_already = !replaced.is_empty();
    // Adopt sockets twice: before attaching, so that no open socket is briefly denied, and
    // afterwards, to cover those created in between.
    adopt_sockets(resetter, directory, is_enforced_already);
    let mut links = Vec::new();
    for hook in hooks {
        if audit {
            links.push(hook.link(cgroup.as_fd())?);
        } else {
            hook.attach(cgroup.as_fd())?;
        }
    }
    adopt_sockets(resetter, directory, is_enforced_already);
    if is_enforced_already {
        connections::disconnect_refused(resetter, directory);
    }
    replaced.into_iter().try_for_each(Entry::remove)?;
    Ok(links)
}

/// Gives the cgroup's existing sockets an initial state.
///
/// If the cgroup was not fenced before, they are exempt. Under an earlier fence, a connection may
/// have been denied or be part way through the server-name check, so every outbound TCP connection
/// is marked as refused and its client has to reconnect.
fn adopt_sockets(resetter: &mut Resetter, directory: &Path, is_enforced_already: bool) {
    if !is_enforced_already {
        return connections::sockets_in(directory)
            .for_each(|socket| resetter.adopt(&socket, Status::EXEMPT));
    }
    let listeners = crate::netlink::sockets::list(Transport::Tcp, None).unwrap_or_default();
    let is_served = |port| {
        let mut listeners = listeners.iter();
        listeners.any(|socket| socket.peer.port() == 0 && socket.local.port() == port)
    };
    for socket in connections::sockets_in(directory) {
        let status = match bound_to(&socket) {
            Some((Transport::Tcp, local))
                if rustix::net::getpeername(&socket).is_ok() && !is_served(local.port()) =>
            {
                Status::REFUSED
            }
            _ => Status::IDLE,
        };
        resetter.adopt(&socket, status);
    }
}
