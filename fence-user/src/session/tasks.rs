//! The tasks that every fence runs, and the one that keeps its record up to date.

use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::Result;
use fence_common::event::WAKE_INTERVAL;
use fence_core::firewall::IDLE_LIFE;
use fence_core::receipt::limits;
use fence_wire::helper::{Reply, Request};
use tokio::task::{spawn_local, yield_now};
use tokio::time::{sleep, timeout};

use super::fence::Fence;
use crate::net::dns::Stub;
use crate::os::readiness::{AsyncChannel, Readiness};
use crate::os::{clock, interfaces};

/// How many events are read before yielding to other tasks, such as lookups.
const BATCH: usize = 2048;
/// The kernel limits its wake-ups, so the ring buffer is read again this long after each one.
const RECHECK_DELAY: Duration = Duration::from_nanos(WAKE_INTERVAL + WAKE_INTERVAL / 5);
const COUNTER_INTERVAL: Duration = Duration::from_secs(1);
/// The longest time spent reading queries that are still queued when the job ends.
const LAST_LOOKUPS_TIMEOUT: Duration = Duration::from_secs(30);
/// The kernel counts a query before it delivers it, and on a busy machine well before. So the
/// resolver looks this many more times for one that is missing.
const LATE_POLLS: u32 = 50;
const LATE_POLL_INTERVAL: Duration = Duration::from_millis(10);
const VERIFY_TIMEOUT: Duration = Duration::from_secs(20);
const EXPIRY_INTERVAL: Duration = Duration::from_secs(IDLE_LIFE.as_secs() / 6);

#[derive(Clone, Copy, PartialEq)]
struct LookupCounts {
    /// Queries over UDP, as the kernel counted them.
    sent: u64,
    /// Those of them that have reached the resolver.
    read: u64,
    /// Queries over UDP or TCP that were not answered from the reply cache.
    decided: u64,
}

impl LookupCounts {
    fn unread(self) -> u64 {
        self.sent.saturating_sub(self.read)
    }
}

impl Fence {
    /// Starts the resolver and the recording, on tasks of the current runtime.
    pub(super) fn serve(self: &Rc<Self>, stub: &mut Stub) -> Result<()> {
        stub.serve(Rc::clone(self))?;
        let fence = Rc::clone(self);
        spawn_local(interfaces::watch_addresses(move || {
            fence.follow_addresses()
        })?);
        spawn_local(Rc::clone(self).watch_files());
        let [details, denials] = self.rings.borrow().descriptors().map(Readiness::new);
        spawn_local(Rc::clone(self).update_record(details?, denials?));
        let helper = AsyncChannel::new(self.helper.stream().try_clone()?.into())?;
        spawn_local(Rc::clone(self).read_helper(helper));
        Ok(())
    }

    /// Reads the queries of processes that exited without waiting for an answer, so that they are
    /// recorded. Those that never arrived count as lost, since they may have been denials.
    ///
    /// This is the only time at which that is known. Before, a query may just be waiting. After, a
    /// process that outlives the run may send more, which nobody will answer.
    pub(super) async fn read_last_lookups(&self) {
        let deadline = Instant::now() + LAST_LOOKUPS_TIMEOUT;
        let mut late_polls = 0;
        let mut counts = self.lookup_counts();
        while Instant::now() < deadline {
            // Reading a query over TCP takes three turns.
            for _ in 0..4 {
                give_every_task_a_turn().await;
            }
            let before = std::mem::replace(&mut counts, self.lookup_counts());
            if counts != before {
                continue;
            }
            if counts.unread() == 0 || late_polls == LATE_POLLS {
                break;
            }
            late_polls += 1;
            sleep(LATE_POLL_INTERVAL).await;
        }
        self.record(|log| log.lose_queries(counts.unread()));
    }

    fn lookup_counts(&self) -> LookupCounts {
        LookupCounts {
            sent: self.firewall.borrow().maps().counters().queries,
            read: self.peek(|log| log.queries),
            decided: self.lookups.get(),
        }
    }

    /// Under `fence attach`, records it if something else has detached the programs.
    pub(super) async fn verify(&self) {
        let verified = self.verified.notified();
        if self.helper.send(&Request::Verify).is_err()
            || timeout(VERIFY_TIMEOUT, verified).await.is_err()
        {
            self.record(|log| log.recorder.announce(limits::fence_removed()));
        }
    }

    /// Reads events and writes the record. When idle, it wakes only to expire pinned addresses.
    async fn update_record(self: Rc<Self>, details: Readiness, denials: Readiness) {
        let (mut wake_at, mut recheck_at, mut count_at) = (None, None, None);
        let mut expire_at = Instant::now() + EXPIRY_INTERVAL;
        loop {
            let timer =
                tokio::time::sleep_until(wake_at.unwrap_or(expire_at).min(expire_at).into());
            tokio::select! {
                Ok(()) = details.woken() => {
                    recheck_at = Some(Instant::now() + RECHECK_DELAY);
                    count_at.get_or_insert(Instant::now() + COUNTER_INTERVAL);
                }
                Ok(()) = denials.woken() => {
                    count_at.get_or_insert(Instant::now() + COUNTER_INTERVAL);
                }
                () = self.unwritten.notified() => {}
                () = timer => {}
            }
            let now = Instant::now();
            let is_empty = self.read_events(BATCH);
            recheck_at.take_if(|at| *at <= now);
            if expire_at <= now {
                expire_at = now + EXPIRY_INTERVAL;
                if let Err(error) = self.firewall.borrow_mut().expire_pins(clock::monotonic()) {
                    tracing::warn!("cannot expire pins: {error:#}");
                }
            }
            self.peek(|log| log.maintain(self.firewall.borrow_mut().maps_mut()));
            if count_at.take_if(|at| *at <= now).is_some() {
                self.peek(|log| log.read_counters(self.firewall.borrow().maps()));
                count_at = recheck_at.map(|_| now + COUNTER_INTERVAL);
            }
            let flush_at = self
                .peek(|log| log.flush())
                .map(|wait| Instant::now() + wait);
            wake_at = [flush_at, recheck_at, count_at].into_iter().flatten().min();
            if !is_empty {
                self.unwritten.notify_one();
                yield_now().await;
            }
        }
    }

    async fn read_helper(self: Rc<Self>, helper: AsyncChannel<Request, Reply>) {
        loop {
            match helper.next().await {
                Ok(Reply::Log(line)) => tracing::debug!(target: "kernel", "{line}"),
                Ok(Reply::Warning(text)) => self.record(|log| log.recorder.notice(&text)),
                Ok(Reply::Verified(is_attached)) => {
                    if !is_attached {
                        self.record(|log| log.recorder.announce(limits::fence_removed()));
                    }
                    self.verified.notify_waiters();
                }
                Ok(Reply::CannotReset) => {
                    self.record(|log| log.recorder.limit(limits::cannot_reset()))
                }
                Err(_) => return self.record(|log| log.recorder.limit(limits::cannot_reset())),
                Ok(_) => {}
            }
        }
    }
}

/// Returns once the sockets have been polled, and each task that was ready has run.
///
/// A plain `yield_now` returns after a few dozen tasks, and a thousand lookups can be ahead of the
/// task that reads queries. A new task starts behind them all.
async fn give_every_task_a_turn() {
    let _ = spawn_local(yield_now()).await;
}
