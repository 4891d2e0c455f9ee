//! Detects two attachments that would cover the same process.
//!
//! Only one of their resolvers sees that process's lookups, so the other fence pins no addresses
//! and would deny every listed name. That is harmless only if the other is in audit mode.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use fence_helper::Attached;

use crate::os::streams::warn;

/// After a restart, the last run's helper takes a moment to notice that its supervisor has gone.
const EXIT_TIMEOUT: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_millis(20);

/// Fails if an attachment to `cgroup` and one that exists would break each other's lookups.
pub fn ensure_no_other_fence(cgroup: &Path, audit: bool) -> Result<()> {
    let deadline = Instant::now() + EXIT_TIMEOUT;
    loop {
        let others = fence_helper::attachments();
        match others.iter().find(|other| conflicts(other, cgroup, audit)) {
            Some(other) if other.is_live && Instant::now() < deadline => std::thread::sleep(RETRY),
            Some(Attached { id, cgroup, .. }) => bail!(
                "run {id} is attached to {}, and under two fences no listed name would work: choose a cgroup that does not overlap it, or `fence detach {id}`",
                cgroup.display()
            ),
            None => {
                for other in others
                    .iter()
                    .filter(|other| other.cgroup == cgroup && !other.is_live)
                {
                    warn(&match audit {
                        true => format!(
                            "the fence that run {0} left here goes on refusing, until `fence detach {0}`",
                            other.id
                        ),
                        false => format!("replacing the fence that run {} left here", other.id),
                    });
                }
                return Ok(());
            }
        }
    }
}

/// Lookups go to the innermost fence or, of two on one cgroup, to the one attached first.
fn conflicts(other: &Attached, cgroup: &Path, audit: bool) -> bool {
    match (
        other.cgroup.starts_with(cgroup),
        cgroup.starts_with(&other.cgroup),
    ) {
        (true, true) => other.is_live && !audit,
        (true, false) => !audit,
        (false, true) => !other.audit,
        (false, false) => false,
    }
}
