//! `fence attach`: attaches the eBPF programs to existing cgroups.

use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use anyhow::{Context, Result};
use fence_common::socket::Status;
use fence_sys::ip_socket::{Transport, bound_to};
use fence_wire::channel::Sender;
use fence_wire::coverage::Coverage;
use fence_wire::helper::{Attach, Attached, Attachment, LoadedAttachment, Verify};

use crate::caller::Caller;
use crate::ebpf::{Hook, Programs, Resetter, Subject};
use crate::registry::{self, Entry};
use crate::supervisor::{self, Next, Supervisor};
use crate::unix_guard::{self, FunctionLinks};
use crate::{connections, lookup_clients};

/// An attachment whose programs are loaded.
struct Run<'a> {
    supervisor: &'a Supervisor,
    caller: &'a Caller,
    asked: &'a Attachment,
    cgroup: File,
    programs: Programs,
    resetter: Resetter,
    /// The program that refuses packet sockets, if that was asked for.
    packet_hook: Option<Result<Hook>>,
}

/// What becomes of the programs when the helper exits.
enum Afterwards {
    Detach,
    Stay,
}

/// Loads the programs, attaches them when the supervisor has filled their maps, and serves it until
/// it ends the run or dies.
pub fn serve(
    supervisor: &Supervisor,
    caller: &Caller,
    asked: &Attachment,
    answer: Sender<LoadedAttachment>,
) -> Result<()> {
    let options = asked.options;
    let cgroup = File::open(&asked.coverage.cgroup)?;
    let subject = Subject::Attachment(asked);
    let layout = registry::kernel_layout()?;
    let mut programs = Programs::load(&asked.id, cgroup.as_fd(), subject, layout, options)?;
    let (unix_guard, unix_links) = unix_guard::choose(&mut programs, options, |hooks| {
        try_hooks(hooks, cgroup.as_fd())
    });
    let packet_hook = asked
        .filter_packet_sockets
        .then(|| programs.load_packet_socket_hook());

    let (attach, requests) = supervisor::request_channel(caller)?;
    let loaded = programs.describe(unix_guard, options)?;
    answer.send(&LoadedAttachment {
        programs: loaded,
        attach,
    })?;
    let resetter = programs.take_resetter()?;
    let Attach { answer } = supervisor
        .wait_for(&requests)
        .context("nothing was attached")?;

    // Record the programs before attaching them, so that they can be detached if this process dies.
    let entry = Entry::for_attachment(&asked.id, &asked.coverage, &programs.hooks, options.audit)?;
    let mut run = Run {
        supervisor,
        caller,
        asked,
        cgroup,
        programs,
        resetter,
        packet_hook,
    };
    let served = run.attach_and_serve(&entry, unix_links, answer);
    if options.audit || !matches!(served, Ok(Afterwards::Stay)) {
        entry.remove()?;
    }
    served.map(drop)
}

/// Links each of `hooks` for a moment. That refuses nothing, because `UNIX_NAMES` is still empty.
fn try_hooks(hooks: &[Hook], cgroup: BorrowedFd) -> Result<()> {
    for hook in hooks {
        hook.link(cgroup)?;
    }
    Ok(())
}

impl Run<'_> {
    fn attach_and_serve(
        &mut self,
        entry: &Entry,
        unix_links: FunctionLinks,
        answer: Sender<Attached>,
    ) -> Result<Afterwards> {
        let coverage = &self.asked.coverage;
        // An audit's programs are attached only while this function holds their links.
        let audit = self.asked.options.audit;
        let packet_link = self.link_packet_hook(entry);
        if !audit {
            unix_links.keep(entry)?;
        }
        let _links = attach(&self.programs.hooks, &mut self.resetter, self.asked)?;

        // This process keeps `verify` open, so that a supervisor with no more to ask may close its own.
        let (verify, requests) = supervisor::request_channel(self.caller)?;
        answer.send(&Attached {
            packet_socket_failure: packet_link.as_ref().err().map(|error| format!("{error:#}")),
            lookup_clients: lookup_clients::find(self.asked),
            verify: verify.try_clone()?,
        })?;
        loop {
            match self
                .supervisor
                .next(&requests, &mut self.resetter, coverage)
            {
                Next::Request(Verify { answer }) => {
                    let _ = answer.send(&self.is_attached());
                }
                Next::Finish => return Ok(Afterwards::Detach),
                Next::Gone => return Ok(Afterwards::Stay),
            }
        }
    }

    fn link_packet_hook(&mut self, entry: &Entry) -> Result<Option<OwnedFd>> {
        let Some(hook) = self.packet_hook.take() else {
            return Ok(None);
        };
        let link = hook?.link_to_function()?;
        if !self.asked.options.audit {
            entry.keep_link("packet_socket", link.as_fd())?;
        }
        Ok(Some(link))
    }

    fn is_attached(&self) -> bool {
        let is_missing = |hook: &Hook| hook.is_missing_from(self.cgroup.as_fd());
        !self.programs.hooks.iter().any(is_missing)
    }
}

/// Attaches `hooks`, then detaches any programs that an earlier, ended run left on the cgroup.
///
/// In audit mode nothing is replaced, and the programs are attached with BPF links, which are
/// returned. They then detach when this process exits. If they outlived their resolver, the
/// target's DNS lookups would fail.
fn attach(hooks: &[Hook], resetter: &mut Resetter, asked: &Attachment) -> Result<Vec<OwnedFd>> {
    let coverage = &asked.coverage;
    let audit = asked.options.audit;
    let cgroup = File::open(&coverage.cgroup)?;
    let mut replaced = Vec::new();
    if !audit {
        replaced = Entry::replaced_by(coverage)?;
    }
    // A socket keeps the first state that it is given.
    let adopt_sockets = |resetter: &mut Resetter| {
        for entry in &replaced {
            adopt_fenced_sockets(resetter, entry.coverage(), coverage);
        }
        for socket in connections::sockets_of_all(coverage.processes()) {
            resetter.adopt(&socket, Status::EXEMPT);
        }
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
    for entry in replaced {
        entry.remove()?;
    }
    Ok(links)
}

/// Gives an initial state to the sockets that an `earlier` fence covered, and `coverage` still does.
///
/// A connection may have been denied or be part way through the server-name check, so every outbound
/// TCP connection is marked as refused and its client has to reconnect.
fn adopt_fenced_sockets(resetter: &mut Resetter, earlier: &Coverage, coverage: &Coverage) {
    let still_covered = coverage.processes();
    let mut processes = earlier.processes();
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
