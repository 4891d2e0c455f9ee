//! Who is running, with pids as the supervisor sees them.

use aya_ebpf::helpers::{bpf_get_current_pid_tgid, bpf_get_current_task, generated};
use fence_common::coverage::CgroupId;
use fence_common::table::ProcessStamp;

use super::maps::{attached, current_cgroup, now, setting};

/// `struct upid`: an `int`, then the namespace's pointer.
const UPID_SIZE: u32 = 16;
const UPID_NAMESPACE: u32 = 8;
const MAX_NESTING: u32 = 8;

/// Reads a member of a kernel structure. An unreadable one is zero.
#[inline(always)]
pub fn member<T: Default>(structure: u64, offset: u32) -> T {
    let mut value = T::default();
    let address = structure + u64::from(offset);
    // SAFETY: the helper checks the address, and fills `value` with zeros if it cannot read there.
    // Every `T` used here is an integer.
    unsafe {
        let size = size_of::<T>() as u32;
        generated::bpf_probe_read_kernel((&raw mut value).cast(), size, address as *const _);
    }
    value
}

/// The pid of `task` in the supervisor's PID namespace.
///
/// Reads every namespace level and picks one by masking. With a branch for each level, the
/// verifiers of Linux 6.1 and 6.12 give up on the programs that call this.
#[inline(always)]
fn pid_in_container_inline(task: u64) -> u32 {
    // All ones if `value` is negative. The compiler must not see that this is a comparison.
    let if_negative = |value: i64| (core::hint::black_box(value) >> 63) as u32;
    let leader: u64 = member(task, setting!(offsets.task_group_leader));
    let pid: u64 = member(leader, setting!(offsets.task_thread_pid));
    let deepest: u32 = member(pid, setting!(offsets.pid_level));
    let mut found = 0;
    for level in 1..MAX_NESTING {
        let upid = setting!(offsets.pid_numbers) + level * UPID_SIZE;
        let namespace: u64 = member(pid, upid + UPID_NAMESPACE);
        let inode: u32 = member(namespace, setting!(offsets.pid_namespace_inum));
        let exists = !if_negative(i64::from(deepest) - i64::from(level));
        let is_ours = if_negative(i64::from(inode ^ setting!(pid_namespace)) - 1);
        found |= member::<u32>(pid, upid) & exists & is_ours;
    }
    found
}

#[inline(never)]
fn pid_in_container(task: u64) -> u32 {
    pid_in_container_inline(task)
}

/// The pid of `task`'s process, as the supervisor sees it.
#[inline(always)]
pub fn pid_of(task: u64) -> u32 {
    match setting!(pid_namespace) {
        0 => member(task, setting!(offsets.task_tgid)),
        _ => pid_in_container(task),
    }
}

/// Whether `task` is in the supervisor's PID namespace itself, and not one below it.
#[inline(always)]
pub fn shares_pid_namespace(task: u64) -> bool {
    is_in_supervisors_namespace(member(task, setting!(offsets.task_thread_pid)))
}

/// The same for the `struct pid` at `pid`.
#[inline(always)]
pub fn is_in_supervisors_namespace(pid: u64) -> bool {
    let level: u32 = member(pid, setting!(offsets.pid_level));
    if setting!(pid_namespace) == 0 {
        return level == 0;
    }
    let upid = setting!(offsets.pid_numbers).wrapping_add(level.wrapping_mul(UPID_SIZE));
    let namespace: u64 = member(pid, upid.wrapping_add(UPID_NAMESPACE));
    member::<u32>(namespace, setting!(offsets.pid_namespace_inum)) == setting!(pid_namespace)
}

#[inline(always)]
pub fn current_task() -> u64 {
    // SAFETY: takes no arguments.
    unsafe { bpf_get_current_task() }
}

/// The process that is making the system call. It means nothing in a packet hook.
#[inline(always)]
pub fn current() -> ProcessStamp {
    current_with(pid_in_container)
}

/// For the programs that are loaded without aya, which cannot call functions.
#[inline(always)]
pub fn current_inline() -> ProcessStamp {
    current_with(pid_in_container_inline)
}

#[inline(always)]
fn current_with(pid_in_container: impl Fn(u64) -> u32) -> ProcessStamp {
    let pid = match setting!(pid_namespace) {
        0 => (bpf_get_current_pid_tgid() >> 32) as u32,
        _ => pid_in_container(current_task()),
    };
    ProcessStamp {
        time: now(),
        pid,
        cgroup: CgroupId(if attached() {
            current_cgroup() as u32
        } else {
            0
        }),
    }
}
