//! Which processes `fence attach` covers, where its programs are on a cgroup that holds others too.

use aya_ebpf::helpers::generated::bpf_probe_read_kernel_str;
use fence_common::coverage::{MAX_DEPTH, NodeKey};
use fence_common::table::ProcessStamp;

use super::maps::{
    COVERAGE, COVERED, SPARED, control, current_cgroup, owner, selects_by_name, setting,
};
use super::process::{current_task, member};

/// How deep in the hierarchy the cgroup that has the programs is looked for.
const MAX_LEVEL: u32 = 24;
const NANOSECONDS_PER_TICK: u64 = 10_000_000;

/// The address of a `struct cgroup`.
#[repr(transparent)]
#[derive(Clone, Copy, PartialEq)]
pub struct Cgroup(pub u64);

impl Cgroup {
    #[inline(always)]
    pub fn current() -> Self {
        let set: u64 = member(current_task(), setting!(offsets.task_cgroups));
        Self(member(set, setting!(offsets.css_set_dfl_cgrp)))
    }

    /// The cgroup in which the `struct sock` at `socket` was made.
    #[inline(always)]
    pub fn of_socket(socket: u64) -> Self {
        Self(member(socket, setting!(offsets.sock_cgroup)))
    }

    #[inline(always)]
    pub fn level(self) -> u32 {
        member(self.0, setting!(offsets.cgroup_level))
    }

    /// `level` must be at most this cgroup's own.
    #[inline(always)]
    pub fn ancestor(self, level: u32) -> Self {
        let offset = setting!(offsets.cgroup_ancestors).wrapping_add(level.wrapping_mul(8));
        Self(member(self.0, offset))
    }

    #[inline(always)]
    fn node(self) -> u64 {
        member(self.0, setting!(offsets.cgroup_kn))
    }

    #[inline(always)]
    pub fn id(self) -> u64 {
        member(self.node(), setting!(offsets.kernfs_node_id))
    }

    /// The address of its name, which ends in a zero.
    #[inline(always)]
    pub fn name(self) -> u64 {
        member(self.node(), setting!(offsets.kernfs_node_name))
    }

    /// Copies as much of the name as fits, and a zero after it.
    #[inline(always)]
    pub fn read_name<const N: usize>(self, into: *mut [u8; N]) {
        let name = self.name();
        // SAFETY: the verifier checks that `into` has room for `N` bytes.
        unsafe { bpf_probe_read_kernel_str(into.cast(), N as u32, name as *const _) };
    }

    /// For the programs that are loaded without aya, which cannot call functions.
    #[inline(always)]
    pub fn is_covered_inline(self) -> bool {
        let deepest = self.level();
        let mut level = 0;
        while self.ancestor(level).id() != owner().cgroup_id {
            if level == deepest || level == MAX_LEVEL {
                return level != deepest;
            }
            level += 1;
        }
        if !selects_by_name() {
            return true;
        }
        // Read the level back from the kernel. The verifier then checks the next loop once, and not
        // once for each way out of the last.
        let top = self.ancestor(level).level();
        let mut parent = 0;
        let mut is_covered = setting!(selection.host);
        for depth in 1..=MAX_DEPTH {
            if top.wrapping_add(depth) > deepest {
                break;
            }
            let mut key = NodeKey {
                parent,
                name: [0; _],
            };
            self.ancestor(top.wrapping_add(depth))
                .read_name(&raw mut key.name);
            let Some(node) = COVERAGE.get_ptr(key) else {
                break;
            };
            // SAFETY: the kernel keeps a map's value alive until the program returns.
            (parent, is_covered) = unsafe { ((*node).id.into(), (*node).is_covered) };
        }
        is_covered != 0
    }

    #[inline(never)]
    pub fn is_covered(self) -> bool {
        self.is_covered_inline()
    }
}

/// Whether the job made the `struct sock` at `socket`.
#[inline(always)]
pub fn is_jobs_own(socket: u64) -> bool {
    Cgroup::of_socket(socket).id() == owner().cgroup_id
}

/// Whether the process that is making the system call is in a cgroup that the attachment leaves out.
#[inline(always)]
pub fn in_uncovered_cgroup() -> bool {
    if !selects_by_name() {
        return false;
    }
    let id = current_cgroup();
    // SAFETY: the value is copied before anything can remove it.
    if let Some(&is_covered) = unsafe { COVERED.get(id) } {
        return is_covered == 0;
    }
    let cgroup = Cgroup::current();
    let is_covered = cgroup.is_covered();
    // By this id and not the other, since the process may have moved in between.
    let _ = COVERED.insert(cgroup.id(), u8::from(is_covered), 0);
    !is_covered
}

/// Whether the attachment leaves out `current`, the process that is making the system call.
#[inline(always)]
pub fn is_uncovered(current: &ProcessStamp) -> bool {
    selects_by_name() && (is_spared(current) || in_uncovered_cgroup())
}

#[inline(always)]
fn is_spared(current: &ProcessStamp) -> bool {
    SPARED.get_ptr(current.pid).is_some_and(|start| {
        let leader: u64 = member(current_task(), setting!(offsets.task_group_leader));
        let started: u64 = member(leader, setting!(offsets.task_start_boottime));
        // SAFETY: the kernel keeps a map's value alive until the program returns.
        started / NANOSECONDS_PER_TICK == unsafe { *start }
    })
}

/// The cookie of the network namespace of `task`'s process, or zero if that is exiting.
#[inline(always)]
pub fn network_namespace(task: u64) -> u64 {
    let leader: u64 = member(task, setting!(offsets.task_group_leader));
    let namespaces: u64 = member(leader, setting!(offsets.task_nsproxy));
    let network: u64 = member(namespaces, setting!(offsets.nsproxy_net_ns));
    member(network, setting!(offsets.net_cookie))
}

/// Whether the process that is making the system call has another network or PID namespace than
/// the supervisor.
#[inline(always)]
pub fn in_container() -> bool {
    let task = current_task();
    control().network_namespace != network_namespace(task)
        || !super::process::shares_pid_namespace(task)
}
