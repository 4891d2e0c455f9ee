//! Remembers which processes have Landlock rules of their own, as in some agents' sandboxes.
//!
//! A mount would take such a process round its rules, so it must not be served. The kernel does not say
//! who has rules. So the mark is a lower hard `RLIMIT_LOCKS`, which like the rules is inherited and
//! cannot be undone, and which Linux has not enforced since 2.4.

use fence_sys::seccomp::Call;
use procfs::process::{LimitValue, Process};
use rustix::io::Errno;
use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};

/// Marks the process that is about to add rules.
pub fn mark(call: &Call) -> Result<(), Errno> {
    if is_marked(call) {
        return Ok(());
    }
    let thread = Pid::from_raw(call.thread as i32).ok_or(Errno::SRCH)?;
    let marked = Rlimit {
        current: Some(highest_marked()),
        maximum: Some(highest_marked()),
    };
    prlimit(Some(thread), Resource::Locks, marked).map(drop)
}

/// Also true if the limit cannot be read.
pub fn is_marked(call: &Call) -> bool {
    let limits = Process::new(call.thread as i32).and_then(|process| process.limits());
    match limits.map(|limits| limits.max_file_locks.hard_limit) {
        Ok(LimitValue::Unlimited) => false,
        Ok(LimitValue::Value(limit)) => limit <= highest_marked(),
        Err(_) => true,
    }
}

/// Just below the limit that the job started with.
fn highest_marked() -> u64 {
    let at_start = getrlimit(Resource::Locks).maximum;
    at_start.unwrap_or(u32::MAX.into()).saturating_sub(1)
}
