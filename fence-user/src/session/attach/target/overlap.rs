//! Detects two attachments that would cover the same process.
//!
//! Only one of their resolvers sees that process's lookups, so the other fence pins no addresses
//! and would deny every listed name. That is harmless only if the other is in audit mode.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use fence_core::receipt::Mode;
use fence_core::warning::Warning;
use fence_helper::Attached;
use fence_wire::coverage::Coverage;

use super::words::describe;

/// After a restart, the last run's helper takes a moment to notice that its supervisor has gone.
const EXIT_TIMEOUT: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_millis(20);

/// Fails if an attachment with `coverage` and one that exists would break each other's lookups.
pub(super) fn ensure_no_other_fence(
    coverage: &Coverage,
    mode: Mode,
    warnings: &mut Vec<Warning>,
) -> Result<()> {
    if let Some(Attached { id, coverage, .. }) = conflict(coverage, mode) {
        bail!(
            "run {id} is attached to {}, and under two fences no listed name would work: choose a cgroup that does not overlap it, or `fence detach {id}`",
            describe(&coverage)
        );
    }
    for other in fence_helper::attachments()
        .iter()
        .filter(|other| is_left_to(other, coverage))
    {
        warnings.push(Warning::SetUp(match mode {
            Mode::Audit => format!(
                "the fence that run {0} left here goes on refusing, until `fence detach {0}`",
                other.id
            ),
            Mode::Enforce => format!("replacing the fence that run {} left here", other.id),
        }));
    }
    Ok(())
}

/// Fails if another attachment has `name`, unless this one takes its place.
pub fn ensure_name_is_free(name: Option<&str>, coverage: &Coverage, mode: Mode) -> Result<()> {
    let is_in_the_way = |other: &Attached| {
        let is_replaced = mode == Mode::Enforce && is_left_to(other, coverage);
        other.particulars.name.as_deref() == name && !is_replaced
    };
    match name.and_then(|name| Some((name, find(is_in_the_way)?))) {
        Some((name, other)) => bail!(
            "run {} has the name {name}: choose another, or `fence detach {name}`",
            other.id
        ),
        None => Ok(()),
    }
}

pub(super) fn conflict(coverage: &Coverage, mode: Mode) -> Option<Attached> {
    find(|other| conflicts(other, coverage, mode))
}

fn find(is_in_the_way: impl Fn(&Attached) -> bool) -> Option<Attached> {
    let deadline = Instant::now() + EXIT_TIMEOUT;
    loop {
        let mut others = fence_helper::attachments().into_iter();
        match others.find(&is_in_the_way) {
            Some(other) if other.is_live && Instant::now() < deadline => std::thread::sleep(RETRY),
            other => return other,
        }
    }
}

fn is_left_to(other: &Attached, coverage: &Coverage) -> bool {
    !other.is_live && coverage.replaces(&other.coverage)
}

/// Lookups go to the innermost programs or, of two on one cgroup, to those attached first.
fn conflicts(other: &Attached, coverage: &Coverage, mode: Mode) -> bool {
    if !coverage.overlaps(&other.coverage) || is_left_to(other, coverage) {
        return false;
    }
    if other.coverage.cgroup.starts_with(&coverage.cgroup) {
        mode != Mode::Audit
    } else {
        !other.audit
    }
}
