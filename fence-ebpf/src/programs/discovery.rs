//! Tells the supervisor of `fence attach` about new cgroups and network namespaces.
//!
//! A container's namespace needs a resolver before its first lookup. Every runtime forks in the
//! namespace, or moves a process of it to a cgroup, well before it starts the container's program.

use aya_ebpf::bindings::BPF_NOEXIST;
use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use bytemuck::Zeroable;
use fence_common::coverage::{CgroupId, NamespaceStatus, NewCgroup};
use fence_common::event::{Event, Tag};
use fence_common::table::ProcessStamp;

use super::coverage::{Cgroup, network_namespace};
use super::maps::{EVENTS, NAMESPACES, attached, control};
use super::process::pid_of;
use super::report::{Record, WAKE, lose_detail};

#[raw_tracepoint(tracepoint = "cgroup_mkdir")]
fn new_cgroup(context: RawTracePointContext) -> i32 {
    let cgroup = Cgroup(context.arg(0));
    // The tracepoint fires for cgroup v1 too, whose ids are a series of their own.
    if !attached() || cgroup.ancestor(0) != Cgroup::current().ancestor(0) {
        return 0;
    }
    let Some(mut entry) = EVENTS.reserve::<Record<NewCgroup>>(0) else {
        lose_detail();
        return 0;
    };
    let record = entry.as_mut_ptr();
    let parent = cgroup.ancestor(cgroup.level().wrapping_sub(1));
    // SAFETY: the ring reserved this much. The reader stops at the zero that ends the name.
    unsafe {
        (*record).event = Event {
            tag: Tag::NEW_CGROUP,
            ..Event::zeroed()
        };
        (*record).tail.id = CgroupId(cgroup.id() as u32);
        (*record).tail.parent = CgroupId(parent.id() as u32);
        cgroup.read_name(&raw mut (*record).tail.name);
    }
    entry.submit(WAKE);
    0
}

#[raw_tracepoint(tracepoint = "cgroup_attach_task")]
fn joined_cgroup(context: RawTracePointContext) -> i32 {
    if attached() && Cgroup(context.arg(0)).is_covered() {
        let task = context.arg(2);
        report_namespace(task, pid_of(task));
    }
    0
}

/// Reports the network namespace of `task`, which is covered, if the supervisor does not know it.
#[inline(always)]
pub fn report_namespace(task: u64, pid: u32) {
    if attached() {
        report_if_new(network_namespace(task), pid);
    }
}

#[inline(never)]
fn report_if_new(cookie: u64, pid: u32) {
    let is_new = cookie != 0
        && control().stub_port != 0
        && control().network_namespace != cookie
        && NAMESPACES
            .insert(cookie, NamespaceStatus::REPORTED, BPF_NOEXIST.into())
            .is_ok();
    if !is_new {
        return;
    }
    let event = Event {
        who: ProcessStamp {
            pid,
            ..ProcessStamp::zeroed()
        },
        tag: Tag::NEW_NAMESPACE,
        ..Event::zeroed()
    };
    let record = Record {
        event,
        tail: cookie,
    };
    if EVENTS.output::<Record<u64>>(&record, WAKE).is_err() {
        // The namespace's next fork, exec or socket tries again.
        let _ = NAMESPACES.remove(cookie);
    }
}
