//! `fence attach`: attaches the eBPF programs to existing cgroups.

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};

use anyhow::{Result, ensure};
use fence_common::socket::Status;
use fence_sys::ip_socket::{Transport, bound_to};
use fence_wire::RunId;
use fence_wire::coverage::Coverage;
use fence_wire::helper::{Attach, Loaded, Options, Reply, Request};

use crate::connections;
use crate::ebpf::{Hook, Programs, Resetter, Subject};
use crate::registry::{self, Entry};
use crate::supervisor::Supervisor;
use crate::unix_guard;

pub fn serve(supervisor: &Supervisor, id: &RunId, asked: &Attach, options: Options) -> Result<()> {
    let coverage = &asked.coverage;
    let (cgroup, facts) = (File::open(&coverage.cgroup)?, registry::kernel_layout()?);
    let mut programs = Programs::load(
        id,
        cgroup.as_fd(),
        Subject::Attachment(asked),
        facts,
        options,
    )?;
    // A link is only a trial here. It refuses nothing, because `UNIX_NAMES` is still empty.
    let (unix_guard, unix_links) = unix_guard::choose(&mut programs, options, |hooks| {
        (hooks.iter()).try_for_each(|hook| hook.link(cgroup.as_fd()).map(drop))
    });
    let loaded = Loaded {
        cgroup: coverage.cgroup.clone().into(),
        init: None,
        unix_guard,
    };
    let packet_hook = (asked.filter_packet_sockets).then(|| programs.load_packet_socket_hook());
    let mut resetter = supervisor.send_maps(&mut programs, loaded, Vec::new(), options)?;
    let request = supervisor.0.receive()?;
    ensure!(matches!(request, Request::Attach), "nothing was attached");
    // Record the programs before attaching them, so that they can be detached if this process dies.
    let entry = Entry::for_attachment(id, coverage, &programs.hooks, options.audit)?;
    let packet_link = packet_hook.map(|hook| hook?.link_to_function());
    let packet_failure = match &packet_link {
        Some(Ok(link)) if !options.audit => entry
            .keep_link("packet_socket", link.as_fd())
            .err()
            .map(|it| format!("{it:#}")),
        Some(Err(error)) => Some(format!("{error:#}")),
        _ => None,
    };
    // An audit's programs are to go when this process does.
    let pinned = if options.audit {
        Ok(())
    } else {
        unix_links.keep(&entry)
    };
    let attached = pinned
        .and_then(|()| attach(&programs.hooks, &mut resetter, coverage, options.audit))
        .and_then(|links| {
            Ok(supervisor
                .0
                .send(&Reply::Attached(packet_failure))
                .map(|()| links)?)
        });
    let must_detach = attached.is_err()
        || loop {
            match supervisor.next_request(&mut resetter, coverage) {
                Some((Request::Verify, _)) => {
                    let is_attached =
                        (programs.hooks.iter()).all(|hook| !hook.is_missing_from(cgroup.as_fd()));
                    let _ = supervisor.0.send(&Reply::Verified(is_attached));
                }
                other => break matches!(other, Some((Request::Finish, _))),
            }
        };
    let attached = attached.map(drop);
    if must_detach || options.audit {
        entry.remove()?;
    }
    attached
}

/// Attaches `hooks`, then detaches any programs that an earlier, ended run left on the cgroup.
///
/// In audit mode nothing is replaced, and the programs are attached with BPF links, which are
/// returned. They then detach when this process exits. If they outlived their resolver, the
/// target's DNS lookups would fail.
fn attach(
    hooks: &[Hook],
    resetter: &mut Resetter,
    coverage: &Coverage,
    audit: bool,
) -> Result<Vec<OwnedFd>> {
    let (cgroup, mut replaced) = (File::open(&coverage.cgroup)?, Entry::replaced_by(coverage)?);
    replaced.retain(|_| !audit);
    // A socket keeps the first state that it is given.
    let adopt_sockets = |resetter: &mut Resetter| {
        (replaced.iter())
            .for_each(|entry| adopt_fenced_sockets(resetter, entry.coverage(), coverage));
        connections::sockets_of_all(coverage.processes())
            .for_each(|socket| resetter.adopt(&socket, Status::EXEMPT));
    };
    // Adopt sockets twice: before attaching, so that no open socket is briefly denied, and
    // afterwards, to cover those created in between.
    adopt_sockets(resetter);
    let mut links = Vec::new();
    for hook in hooks {
        if audit {
            links.push(hook.link(cgroup.as_fd())?);
        } else {
            hook.attach(cgroup.as_fd())?;
        }
    }
    adopt_sockets(resetter);
    if !replaced.is_empty() {
        connections::disconnect_refused(resetter, coverage);
    }
    replaced.into_iter().try_for_each(Entry::remove)?;
    Ok(links)
}

/// Gives an initial state to the sockets that an `earlier` fence covered, and `coverage` still does.
///
/// A connection may have been denied or be part way through the server-name check, so every outbound
/// TCP connection is marked as refused and its client has to reconnect.
fn adopt_fenced_sockets(resetter: &mut Resetter, earlier: &Coverage, coverage: &Coverage) {
    let (mut processes, still_covered) = (earlier.processes(), coverage.processes());
    processes.retain(|pid| still_covered.contains(pid));
    let listeners = fence_sys::netlink::sockets::list(Transport::Tcp, None).unwrap_or_default();
    let is_served = |port| {
        let mut listeners = listeners.iter();
        listeners.any(|socket| socket.peer.port() == 0 && socket.local.port() == port)
    };
    for socket in connections::sockets_of_all(processes) {
        let status = match bound_to(&socket) {
            Some((Transport::Tcp, local))
                if rustix::net::getpeername(&socket).is_ok() && !is_served(local.port()) =>
            {
                Status::REFUSED
            }
            None if coverage.is_host => Status::RAW,
            _ => Status::IDLE,
        };
        resetter.adopt(&socket, status);
    }
}
