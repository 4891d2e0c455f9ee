//! The state that the supervisor's tasks share: the firewall, and the record of what it did.

use std::cell::{Ref, RefCell, RefMut};
use std::io;
use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Context, Result};
use fence_common::lists::ListId;
use fence_common::table::ProcessStamp;
use fence_core::policy::Policy;
use fence_core::receipt::{Actor, DeniedAttempt, Exit, Finished};
use fence_core::warning::Warning;
use fence_wire::inspector::ContainerId;
use tokio::sync::Notify;

use crate::net::kernel::{Firewall, Rings};
use crate::os::readiness::Readiness;
use crate::record::{EventDecoder, Recorder};

/// What a fence is around.
#[derive(Clone, Copy, PartialEq)]
pub enum Covered {
    /// The jail of `fence run` or `fence start`, whose first process has this pid.
    Jail { init: u32 },
    /// The cgroups of `fence attach`.
    Targets,
}

pub struct Fence {
    firewall: RefCell<Firewall>,
    rings: RefCell<Rings>,
    decoder: RefCell<EventDecoder>,
    /// Wakes the task that writes the record.
    unwritten: Notify,
    /// Wakes the task that follows containers and network namespaces.
    discovered: Notify,
    /// Wakes those that wait for a container's engine.
    pub inspected: Notify,
}

impl Fence {
    pub fn new(firewall: Firewall, rings: Rings, decoder: EventDecoder) -> Self {
        Self {
            firewall: firewall.into(),
            rings: rings.into(),
            decoder: decoder.into(),
            unwritten: Notify::new(),
            discovered: Notify::new(),
            inspected: Notify::new(),
        }
    }

    pub fn firewall(&self) -> Ref<'_, Firewall> {
        self.firewall.borrow()
    }

    pub fn firewall_mut(&self) -> RefMut<'_, Firewall> {
        self.firewall.borrow_mut()
    }

    pub fn policy(&self) -> Arc<Policy> {
        Arc::clone(self.firewall().policy())
    }

    pub fn is_audit(&self) -> bool {
        self.firewall().is_audit()
    }

    pub fn deny(&self, attempt: DeniedAttempt) {
        self.record(|recorder| recorder.deny(attempt));
    }

    pub fn warn(&self, warning: Warning) {
        self.record(|recorder| recorder.warn(warning));
    }

    /// Writes the receipt as it stands.
    pub fn save_receipt(&self) {
        self.drain_events();
        self.record_with_decoder(|decoder| decoder.save_now(&mut self.firewall_mut()));
    }

    /// Changes the record, and wakes the task that writes it out.
    pub fn record<T>(&self, change: impl FnOnce(&mut Recorder) -> T) -> T {
        self.record_with_decoder(|decoder| change(&mut decoder.recorder))
    }

    /// Like [`Self::record`], for a change that needs what the kernel's events have told.
    pub fn record_with_decoder<T>(&self, change: impl FnOnce(&mut EventDecoder) -> T) -> T {
        self.unwritten.notify_one();
        self.peek_decoder(change)
    }

    /// Accesses the record without waking the writer. Use it only if there will be nothing to write.
    pub fn peek<T>(&self, access: impl FnOnce(&mut Recorder) -> T) -> T {
        self.peek_decoder(|decoder| access(&mut decoder.recorder))
    }

    /// Like [`Self::peek`], for the decoder of the kernel's events.
    pub fn peek_decoder<T>(&self, access: impl FnOnce(&mut EventDecoder) -> T) -> T {
        access(&mut self.decoder.borrow_mut())
    }

    /// Looks up the process `who`. Drains the ring buffer first, since its exec event may be in
    /// there.
    pub fn actor(&self, who: ProcessStamp) -> Arc<Actor> {
        self.drain_events();
        self.record_with_decoder(|decoder| decoder.processes.actor(who))
    }

    /// The container that `who` is in, under `fence attach`.
    pub fn container_of(&self, who: ProcessStamp) -> Option<ContainerId> {
        self.drain_events();
        self.peek(|recorder| recorder.origins()?.container(who.cgroup))
    }

    /// The list that `who` has.
    pub fn list_of(&self, who: ProcessStamp) -> ListId {
        if !self.firewall().has_origins() {
            return ListId::SHARED;
        }
        // The event that says where its cgroup is may still be in the ring.
        self.drain_events();
        self.peek_decoder(|decoder| decoder.list_of(who.cgroup, &self.firewall()))
    }

    /// Whether `who` is in a container whose list cannot be told until its engine has answered.
    pub fn awaits_name(&self, who: ProcessStamp) -> bool {
        if !self.firewall().needs_container_names() {
            return false;
        }
        self.drain_events();
        self.peek(|recorder| {
            recorder
                .origins()
                .is_some_and(|it| it.is_pending(who.cgroup))
        })
    }

    pub async fn wait_for_name(&self, who: ProcessStamp) {
        while self.awaits_name(who) {
            self.inspected.notified().await;
        }
    }

    pub fn drain_events(&self) {
        self.read_events(Rings::CAPACITY);
    }

    /// Reads about `limit` of the kernel's events at most, and says whether that emptied the rings.
    pub fn read_events(&self, limit: usize) -> bool {
        let firewall = self.firewall();
        let mut decoder = self.decoder.borrow_mut();
        let mut rings = self.rings.borrow_mut();
        let is_empty = rings.drain(limit, |entry| {
            decoder.decode(&firewall, &entry.event, entry.tail)
        });
        if decoder.has_discoveries() {
            self.discovered.notify_one();
        }
        is_empty
    }

    /// Watches the ring buffer of details, and that of denials.
    pub fn watch_rings(&self) -> io::Result<[Readiness; 2]> {
        let [details, denials] = self.rings.borrow().descriptors().map(Readiness::new);
        Ok([details?, denials?])
    }

    /// Returns when the record may have something to write.
    pub async fn wait_for_change(&self) {
        self.unwritten.notified().await;
    }

    /// Returns when the kernel has reported a new container or network namespace.
    pub async fn wait_for_discovery(&self) {
        self.discovered.notified().await;
    }

    /// Closes the record, once the runtime's tasks have ended.
    pub fn finish(self: Rc<Self>, exit: Exit) -> Result<Finished> {
        self.drain_events();
        let fence = Rc::into_inner(self).context("a task has outlived the run")?;
        let mut firewall = fence.firewall.into_inner();
        Ok(fence.decoder.into_inner().finish(&mut firewall, exit))
    }
}
