//! Gives a command of `fence exec` what it would have inherited from its caller.

use anyhow::{Context, Result};
use fence_core::printable::shown;
use fence_wire::jail::monitor::{Attributes, RESOURCES};
use rustix::process::{Rlimit, getrlimit, setpriority_process, setrlimit};
use rustix::thread::{CpuSet, sched_setaffinity};

pub fn enter_directory(attributes: &Attributes) -> Result<()> {
    std::env::set_current_dir(&attributes.directory).with_context(|| {
        format!(
            "cannot enter {} in the jail: start in a directory that is not hidden, and that the fence's user may enter",
            shown(attributes.directory.as_ref())
        )
    })
}

/// Takes on the affinity, and the limits and the priority as far as they are no higher than those of
/// `fence start`.
pub fn restore_limits(attributes: &Attributes) {
    for (resource, wanted) in RESOURCES.into_iter().zip(attributes.limits) {
        let ceiling = getrlimit(resource).maximum;
        let limit = Rlimit {
            current: lower_limit(wanted.soft, ceiling),
            maximum: lower_limit(wanted.hard, ceiling),
        };
        let _ = setrlimit(resource, limit);
    }
    let _ = setpriority_process(None, attributes.nice);
    let mut allowed = CpuSet::new();
    for &cpu in &attributes.affinity {
        if cpu < CpuSet::MAX_CPU {
            allowed.set(cpu);
        }
    }
    let _ = sched_setaffinity(None, &allowed);
}

/// `None` is unlimited.
fn lower_limit(one: Option<u64>, other: Option<u64>) -> Option<u64> {
    match (one, other) {
        (Some(one), Some(other)) => Some(one.min(other)),
        (limit, None) | (None, limit) => limit,
    }
}
