//! Which of the host's Unix sockets a job can reach though its policy does not list them.
//!
//! The receipt, the warning of a run and that of `fence doctor` all come from here.

use fence_core::policy::Policy;
use fence_core::receipt::{Limit, LimitId, limits};
use fence_core::warning::Warning;
use fence_wire::helper::UnixGuard;
use fence_wire::jail::restrictions::Landlock;

/// A limit for each kind of socket that neither Landlock nor eBPF filters.
pub fn limits(policy: &Policy, landlock: &Landlock, guard: &UnixGuard) -> Vec<Limit> {
    let (UnixGuard::ByAddress(why) | UnixGuard::Absent(why)) = guard else {
        return Vec::new();
    };
    let mut gaps = Vec::new();
    if policy.all_sockets() {
        return gaps;
    }
    if !landlock.abstract_sockets && matches!(guard, UnixGuard::Absent(_)) {
        gaps.push(limits::abstract_sockets(why));
    }
    if !landlock.path_sockets {
        gaps.push(limits::late_sockets(why, policy));
    }
    gaps
}

/// What to tell the user of a run with these limits.
pub fn warnings(limits: &[Limit]) -> Vec<Warning> {
    let is_gap =
        |limit: &&Limit| matches!(limit.id, LimitId::AbstractSockets | LimitId::LateSockets);
    let gaps = limits.iter().filter(is_gap);
    gaps.map(|limit| Warning::Notice(limit.text.clone()))
        .collect()
}
