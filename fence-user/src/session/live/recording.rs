//! The task that reads the kernel's events and writes the record.

use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::Result;
use fence_common::event::WAKE_INTERVAL;
use fence_core::firewall::IDLE_LIFE;
use tokio::task::{spawn_local, yield_now};
use tokio::time::sleep_until;

use super::fence::Fence;
use crate::os::clock;
use crate::os::readiness::Readiness;

/// How many events are read before yielding to other tasks, such as lookups.
const BATCH: usize = 2048;
/// The kernel limits its wake-ups, so the ring buffer is read again this long after each one.
const RECHECK_DELAY: Duration = Duration::from_nanos(WAKE_INTERVAL + WAKE_INTERVAL / 5);
const COUNTER_INTERVAL: Duration = Duration::from_secs(1);
const EXPIRY_INTERVAL: Duration = Duration::from_secs(IDLE_LIFE.as_secs() / 6);

/// When each of the task's duties is next due. An idle fence wakes only to expire pinned addresses.
struct Schedule {
    reread_rings: Option<Instant>,
    read_counters: Option<Instant>,
    flush: Option<Instant>,
    expire_pins: Instant,
}

pub fn spawn(fence: &Rc<Fence>) -> Result<()> {
    let [details, denials] = fence.watch_rings()?;
    spawn_local(update_record(Rc::clone(fence), details, denials));
    Ok(())
}

async fn update_record(fence: Rc<Fence>, details: Readiness, denials: Readiness) {
    let mut schedule = Schedule {
        reread_rings: None,
        read_counters: None,
        flush: None,
        expire_pins: Instant::now() + EXPIRY_INTERVAL,
    };
    loop {
        tokio::select! {
            Ok(()) = details.woken() => {
                schedule.reread_rings = Some(Instant::now() + RECHECK_DELAY);
                schedule.read_counters_soon();
            }
            Ok(()) = denials.woken() => schedule.read_counters_soon(),
            () = fence.wait_for_change() => {}
            () = sleep_until(schedule.next().into()) => {}
        }
        loop {
            let now = Instant::now();
            let is_empty = fence.read_events(BATCH);
            schedule.do_what_is_due(&fence, now);
            if is_empty {
                break;
            }
            yield_now().await;
        }
    }
}

impl Schedule {
    fn next(&self) -> Instant {
        let optional = [self.reread_rings, self.read_counters, self.flush];
        optional
            .into_iter()
            .flatten()
            .fold(self.expire_pins, Ord::min)
    }

    fn read_counters_soon(&mut self) {
        self.read_counters
            .get_or_insert(Instant::now() + COUNTER_INTERVAL);
    }

    /// Call it when the rings have been read, which began at `now`.
    fn do_what_is_due(&mut self, fence: &Fence, now: Instant) {
        let is_due = |at: Option<Instant>| at.is_some_and(|at| at <= now);
        if is_due(self.reread_rings) {
            self.reread_rings = None;
        }
        if self.expire_pins <= now {
            self.expire_pins = now + EXPIRY_INTERVAL;
            if let Err(error) = fence.firewall_mut().expire_pins(clock::monotonic()) {
                tracing::warn!("cannot expire pins: {error:#}");
            }
        }
        fence.peek_decoder(|decoder| decoder.maintain(fence.firewall_mut().maps_mut()));
        if is_due(self.read_counters) {
            fence.peek_decoder(|decoder| decoder.read_counters(&mut fence.firewall_mut()));
            let is_busy = self.reread_rings.is_some();
            self.read_counters = is_busy.then_some(now + COUNTER_INTERVAL);
        }
        let wait = fence.peek_decoder(|decoder| decoder.flush());
        self.flush = wait.map(|wait| Instant::now() + wait);
    }
}
