//! Which of the host's Unix sockets a job can reach though its policy does not list them.
//!
//! The receipt, the warning of a run and that of `fence doctor` all come from here.

use fence_core::policy::Policy;
use fence_core::receipt::Limit;
use fence_wire::helper::UnixGuard;
use fence_wire::jail::restrictions::Landlock;

const ABSTRACT_SOCKETS: &str = "abstract_sockets";
const LATE_SOCKETS: &str = "late_sockets";

/// A limit for each kind of socket that neither Landlock nor eBPF filters.
pub fn limits(policy: &Policy, landlock: &Landlock, guard: &UnixGuard) -> Vec<Limit> {
    let (UnixGuard::ByAddress(why) | UnixGuard::Absent(why)) = guard else {
        return Vec::new();
    };
    let mut limits = Vec::new();
    if policy.all_sockets() {
        return limits;
    }
    if !landlock.abstract_sockets && matches!(guard, UnixGuard::Absent(_)) {
        limits.push(Limit::new(
            ABSTRACT_SOCKETS,
            format!(
                "The host's abstract Unix sockets, such as X11's, are open to the job ({why}). To close them, remove that cause, or use Linux 6.7 or later."
            ),
        ));
    }
    if !landlock.path_sockets {
        let fix = if policy.nested() {
            "remove that cause, or run without `nested` on a kernel with Landlock ABI 9"
        } else {
            "remove that cause, or use a kernel with Landlock ABI 9"
        };
        limits.push(Limit::new(
            LATE_SOCKETS,
            format!(
                "Only mounts cover the host's Unix sockets ({why}). Outside /run, they miss one that is made after the start, bound by a relative path or in another network namespace, or reached through a second mount of its directory. To close those, {fix}."
            ),
        ));
    }
    limits
}

/// What to tell the user of a run with these limits.
pub fn warnings(limits: &[Limit]) -> Vec<String> {
    let is_gap = |limit: &&Limit| limit.id == ABSTRACT_SOCKETS || limit.id == LATE_SOCKETS;
    let gaps = limits.iter().filter(is_gap);
    gaps.map(|limit| limit.text.clone()).collect()
}
