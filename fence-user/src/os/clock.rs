//! The times that `fence_core` takes as arguments, and those that files are stamped with.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, SystemTime};

use fence_core::receipt::Time;
use rustix::time::{ClockId, clock_gettime};

/// `CLOCK_MONOTONIC`, which the eBPF programs use too.
pub fn monotonic() -> Duration {
    read(ClockId::Monotonic)
}

pub fn now() -> Time {
    jiff::Timestamp::now().into()
}

/// No file that is changed from now on gets an earlier time.
pub fn for_files() -> SystemTime {
    SystemTime::UNIX_EPOCH + read(ClockId::RealtimeCoarse)
}

/// When `file` was last changed in any way. No user can set this.
pub fn ctime(file: &Metadata) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::new(file.ctime().max(0) as u64, file.ctime_nsec() as u32)
}

pub fn time_of_boot() -> SystemTime {
    SystemTime::now() - read(ClockId::Boottime)
}

fn read(clock: ClockId) -> Duration {
    let time = clock_gettime(clock);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}
