//! Reads the queries of processes that exited without waiting for an answer, so that they are recorded.

use std::time::{Duration, Instant};

use fence_core::firewall::Maps;
use tokio::task::{spawn_local, yield_now};
use tokio::time::sleep;

use super::lookups::Lookups;

/// The longest time spent reading queries that are still queued when the job ends.
const TIMEOUT: Duration = Duration::from_secs(30);
/// New queries wait meanwhile, and their clients give up after five seconds.
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(1);
/// The kernel counts a query before it delivers it, and on a busy machine well before. So the
/// resolver looks this many more times for one that is missing.
const LATE_POLLS: u32 = 50;
const LATE_POLL_INTERVAL: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, PartialEq)]
struct Counts {
    /// Queries over UDP, as the kernel counted them.
    sent: u64,
    /// Those of them that have reached the resolver.
    read: u64,
    /// Queries over UDP or TCP that were not answered from the reply cache.
    decided: u64,
}

/// Queries that never arrived count as lost, since they may have been denials.
///
/// The end of the job is the only time at which that is known. Before, a query may just be waiting.
/// After, a process that outlives the run may send more, which nobody will answer.
pub async fn read(lookups: &Lookups) {
    let deadline = Instant::now() + TIMEOUT;
    let mut late_polls = 0;
    let mut counts = Counts::of(lookups);
    while Instant::now() < deadline {
        // Reading a query over TCP takes three turns.
        for _ in 0..4 {
            give_every_task_a_turn().await;
        }
        let before = std::mem::replace(&mut counts, Counts::of(lookups));
        if counts != before {
            continue;
        }
        if counts.unread() == 0 || late_polls == LATE_POLLS {
            break;
        }
        late_polls += 1;
        sleep(LATE_POLL_INTERVAL).await;
    }
    lookups
        .fence
        .record_with_decoder(|decoder| decoder.lose_queries(counts.unread()));
}

/// For a run that leaves its fence in place: answers the queries that it has read, and leaves the
/// others to the run that takes over.
pub async fn hand_over(lookups: &Lookups) {
    lookups.close();
    give_every_task_a_turn().await;
    let deadline = Instant::now() + HANDOVER_TIMEOUT;
    while lookups.is_busy() && Instant::now() < deadline {
        sleep(LATE_POLL_INTERVAL).await;
    }
}

impl Counts {
    fn of(lookups: &Lookups) -> Self {
        Self {
            sent: lookups.fence.firewall().maps().counters().queries,
            read: lookups.fence.peek_decoder(|decoder| decoder.queries),
            decided: lookups.decided(),
        }
    }

    fn unread(self) -> u64 {
        self.sent.saturating_sub(self.read)
    }
}

/// Returns once the sockets have been polled, and each task that was ready has run.
///
/// A plain `yield_now` returns after a few dozen tasks, and a thousand lookups can be ahead of the
/// task that reads queries. A new task starts behind them all.
async fn give_every_task_a_turn() {
    let _ = spawn_local(yield_now()).await;
}
