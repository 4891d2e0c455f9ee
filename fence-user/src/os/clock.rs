//! The times that `fence_core` takes as arguments.

use std::time::Duration;

use fence_core::receipt::Time;
use rustix::time::{ClockId, clock_gettime};

/// `CLOCK_MONOTONIC`, which the eBPF programs use too.
pub fn monotonic() -> Duration {
    let time = clock_gettime(ClockId::Monotonic);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

pub fn now() -> Time {
    jiff::Timestamp::now().into()
}
