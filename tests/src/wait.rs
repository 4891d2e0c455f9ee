//! Bounded waiting.

use std::time::{Duration, Instant};

/// How long any one wait may take: a minute, or `FENCE_LAB_PATIENCE` seconds.
pub fn patience() -> Duration {
    let seconds = std::env::var("FENCE_LAB_PATIENCE").map_or(60, |text| {
        text.parse().expect("FENCE_LAB_PATIENCE is in seconds")
    });
    Duration::from_secs(seconds)
}

/// Waits until `condition` holds, and panics with `what` if it never does.
#[track_caller]
pub fn eventually(what: &str, condition: impl FnMut() -> bool) {
    assert!(
        within(patience(), condition),
        "gave up waiting until {what}"
    );
}

pub(crate) fn within(limit: Duration, mut condition: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !condition() {
        let waited = start.elapsed();
        if waited > limit {
            return false;
        }
        std::thread::sleep(
            (waited / 10).clamp(Duration::from_millis(1), Duration::from_millis(100)),
        );
    }
    true
}
