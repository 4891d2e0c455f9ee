//! `fence attach`: attaches the eBPF programs to existing cgroups.

use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use anyhow::{Context, Result};
use fence_wire::channel::Sender;
use fence_wire::helper::{Attach, Attached, Attachment, LoadedAttachment, Verify};

use crate::adoption::Adoption;
use crate::caller::Caller;
use crate::ebpf::{AttachedProgram, Handover, Hook, Programs, Resetter, Subject, Variant};
use crate::lookup_clients;
use crate::registry::{self, Entry};
use crate::supervisor::{self, Next, Supervisor};
use crate::unix_guard::{self, FunctionLinks};

/// An attachment whose programs are loaded.
struct Run<'a> {
    supervisor: &'a Supervisor,
    caller: &'a Caller,
    asked: &'a Attachment,
    cgroup: File,
    programs: Programs<'a>,
    resetter: Resetter,
    predecessors: Predecessors,
    /// The program that refuses packet sockets, if that was asked for.
    packet_hook: Option<Result<Hook>>,
}

/// The attachments whose run has ended, and that this one takes the place of.
struct Predecessors {
    /// Oldest first.
    entries: Vec<Entry>,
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
    let (predecessors, handover) = Predecessors::of(asked)?;
    let handover = handover.as_ref();
    let subject = Subject::Attachment(asked, handover);
    let variant = Variant::new(subject, options, registry::kernel_layout()?)?;
    let objects = variant.load()?;
    let mut programs = Programs::new(variant, objects, &asked.id, cgroup.as_fd())?;
    let (unix_guard, unix_links) = unix_guard::choose(&mut programs, options, |hooks| {
        try_hooks(hooks, cgroup.as_fd())
    });
    let packet_hook = asked
        .filter_packet_sockets
        .then(|| programs.manual().packet_socket_hook());

    let (attach, requests) = supervisor::request_channel(caller)?;
    let loaded = programs.describe(unix_guard)?;
    answer.send(&LoadedAttachment {
        programs: loaded,
        lists: programs.list_maps()?,
        predecessor: handover.map(Handover::read_once).transpose()?,
        attach,
    })?;
    let maps = programs.prepare_handover()?;
    let resetter = programs.resetter()?;
    let request = supervisor
        .wait_for(&requests)
        .context("nothing was attached")?;

    // Record the programs before attaching them, so that they can be detached if this process dies.
    let entry = Entry::for_attachment(asked, &programs.hooks, maps)?;
    let takes_over = !predecessors.entries.is_empty();
    let mut run = Run {
        supervisor,
        caller,
        asked,
        cgroup,
        programs,
        resetter,
        predecessors,
        packet_hook,
    };
    let served = run.attach_and_serve(&entry, unix_links, request);
    let stays = match served {
        Ok(Afterwards::Stay) => !options.audit,
        Ok(Afterwards::Detach) => false,
        // Some of these programs may be all that is left of the earlier fence.
        Err(_) => takes_over,
    };
    if !stays {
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
        Attach { exempt, answer }: Attach,
    ) -> Result<Afterwards> {
        let coverage = &self.asked.coverage;
        // An audit's programs are attached only while this function holds their links.
        let audit = self.asked.options.audit;
        let packet_link = self.link_packet_hook(entry);
        if !audit {
            unix_links.keep(entry)?;
        }
        let mut adoption = Adoption::default();
        let _links = self.attach(&mut adoption, &exempt)?;

        // This process keeps `verify` open, so that a supervisor with no more to ask may close its own.
        let (verify, requests) = supervisor::request_channel(self.caller)?;
        answer.send(&Attached {
            packet_socket_failure: packet_link.as_ref().err().map(|error| format!("{error:#}")),
            lookup_clients: lookup_clients::find(self.asked, &self.resetter),
            connections: adoption.connections,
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

    /// Attaches the programs, then detaches any that an earlier, ended run left.
    ///
    /// An audit replaces nothing, and attaches with BPF links, which are returned. They detach when
    /// this process exits. If they outlived their resolver, the target's lookups would fail.
    fn attach(&mut self, adoption: &mut Adoption, exempt: &[u64]) -> Result<Vec<OwnedFd>> {
        // Adopt sockets twice: before attaching, so that no open socket is briefly denied, and
        // afterwards, to cover those created in between.
        adoption.adopt_sockets(&mut self.resetter, self.asked, exempt);
        let replaceable = self.predecessors.replaceable();
        let mut links = Vec::new();
        for hook in &self.programs.hooks {
            if self.asked.options.audit {
                links.push(hook.link(self.cgroup.as_fd())?);
            } else {
                hook.attach_in_place_of(&replaceable, self.cgroup.as_fd())?;
            }
        }
        adoption.adopt_sockets(&mut self.resetter, self.asked, exempt);
        for entry in self.predecessors.entries.drain(..) {
            entry.remove()?;
        }
        Ok(links)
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

impl Predecessors {
    /// Also returns their maps, if this attachment can use them.
    fn of(asked: &Attachment) -> Result<(Self, Option<Handover>)> {
        let mut entries = Vec::new();
        if !asked.options.audit {
            entries = Entry::replaced_by(&asked.coverage)?;
        }
        // There are several only if a takeover was killed, and then they share their maps.
        let mut on_same_cgroup = entries
            .iter()
            .rev()
            .filter(|it| it.cgroup() == asked.coverage.cgroup);
        let handover = on_same_cgroup.find_map(Entry::handover);
        Ok((Self { entries }, handover))
    }

    /// The programs that the new ones can take the place of. Those with other maps must stay until
    /// all the new ones are attached, since each set works only as a whole.
    fn replaceable(&self) -> Vec<AttachedProgram> {
        let sharing = self.entries.iter().filter(|it| it.handover().is_some());
        sharing.flat_map(Entry::programs).cloned().collect()
    }
}
