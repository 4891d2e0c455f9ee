//! The tasks that every fence runs, and the one that keeps its record up to date.

use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::Result;
use fence_common::event::WAKE_INTERVAL;
use fence_core::firewall::IDLE_LIFE;
use fence_core::receipt::limits;
use fence_helper::protocol::{Reply, Request};
use tokio::task::{spawn_local, yield_now};

use super::fence::Fence;
use crate::dns::Stub;
use crate::os::readiness::{Watch, Watched};
use crate::os::{clock, interfaces};

/// Events read in one turn, before lookups get theirs.
const BATCH: usize = 2048;
/// How long after a wake-up the kernel may still add events without another.
const SECOND_LOOK: Duration = Duration::from_nanos(WAKE_INTERVAL + WAKE_INTERVAL / 5);
const COUNTER_INTERVAL: Duration = Duration::from_secs(1);
/// How long the queries that a job left behind are read for, at most.
const LAST_LOOKUPS: Duration = Duration::from_secs(30);
const EXPIRY_INTERVAL: Duration = Duration::from_secs(IDLE_LIFE.as_secs() / 6);

impl Fence {
    /// Starts the resolver and the recording, on tasks of the current runtime.
    pub(super) fn serve(self: &Rc<Self>, stub: &mut Stub) -> Result<()> {
        stub.serve(Rc::clone(self))?;
        spawn_local(Rc::clone(self).watch_addresses(interfaces::address_changes()?));
        spawn_local(Rc::clone(self).watch_files());
        spawn_local(Rc::clone(self).keep_record(Watch::new(&*self.ring.borrow())?));
        let helper = Watched::new(self.helper.stream().try_clone()?.into())?;
        spawn_local(Rc::clone(self).read_helper(helper));
        Ok(())
    }

    /// Reads the queries of processes that did not wait for an answer, so that they count.
    pub(super) async fn read_last_lookups(&self) {
        let deadline = Instant::now() + LAST_LOOKUPS;
        // A datagram that gets a cached reply is read but not decided.
        let counts = || (self.lookups.get(), self.peek(|log| log.queries));
        let mut before = None;
        while before.replace(counts()) != Some(counts()) && Instant::now() < deadline {
            // Each turn looks at the sockets once. A query over TCP takes three to be read.
            for _ in 0..4 {
                yield_now().await;
            }
        }
    }

    /// Sleeps whenever there is nothing to do: an idle fence has no timer but that for its pins.
    async fn keep_record(self: Rc<Self>, ring: Watch) {
        let (mut wake_at, mut look_at, mut count_at) = (None, None, None);
        let mut expire_at = Instant::now() + EXPIRY_INTERVAL;
        loop {
            let timer =
                tokio::time::sleep_until(wake_at.unwrap_or(expire_at).min(expire_at).into());
            tokio::select! {
                Ok(()) = ring.woken() => {
                    look_at = Some(Instant::now() + SECOND_LOOK);
                    count_at.get_or_insert(Instant::now() + COUNTER_INTERVAL);
                }
                () = self.unwritten.notified() => {}
                () = timer => {}
            }
            let now = Instant::now();
            let is_empty = self.read_events(BATCH);
            look_at.take_if(|at| *at <= now);
            if expire_at <= now {
                expire_at = now + EXPIRY_INTERVAL;
                if let Err(error) = self.firewall.borrow_mut().expire_pins(clock::monotonic()) {
                    tracing::warn!("cannot expire pins: {error:#}");
                }
            }
            self.peek(|log| log.maintain(self.firewall.borrow_mut().maps_mut()));
            if count_at.take_if(|at| *at <= now).is_some() {
                self.peek(|log| log.read_counters(self.firewall.borrow().maps()));
                count_at = look_at.map(|_| now + COUNTER_INTERVAL);
            }
            let flush_at = self
                .peek(|log| log.flush())
                .map(|wait| Instant::now() + wait);
            wake_at = [flush_at, look_at, count_at].into_iter().flatten().min();
            if !is_empty {
                self.unwritten.notify_one();
                yield_now().await;
            }
        }
    }

    async fn read_helper(self: Rc<Self>, helper: Watched<Request, Reply>) {
        loop {
            match helper.next().await {
                Ok(Reply::Log(line)) => tracing::debug!(target: "kernel", "{line}"),
                Ok(Reply::Warning(text)) => self.record(|log| log.recorder.notice(&text)),
                Ok(Reply::CannotReset) => {
                    self.record(|log| log.recorder.limit(limits::cannot_cut()))
                }
                Err(_) => return self.record(|log| log.recorder.limit(limits::cannot_cut())),
                Ok(_) => {}
            }
        }
    }
}
