//! Reports each fork, and each command line as it was at exec, before the program could rewrite it or
//! exit.

use aya_ebpf::helpers::generated;
use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use bytemuck::Zeroable;
use fence_common::event::{Event, MAX_ARGS, Tag};
use fence_common::table::ProcessStamp;

use super::coverage::in_uncovered_cgroup;
use super::discovery::report_namespace;
use super::maps::{EVENTS, JOB, attached, setting};
use super::process::{current, current_task, member, pid_of};
use super::report::{Record, WAKE, lose_detail, wake_if_filling};

/// Most command lines fit in this much of the ring.
const SHORT_ARGS: usize = 256;

#[inline(always)]
fn in_job() -> bool {
    JOB.current_task_under_cgroup(0).unwrap_or(false) && !in_uncovered_cgroup()
}

#[raw_tracepoint(tracepoint = "sched_process_fork")]
fn fork(context: RawTracePointContext) -> i32 {
    if !in_job() {
        return 0;
    }
    let child: u64 = context.arg(1);
    let parent = current();
    let pid = pid_of(child);
    report_namespace(child, pid);
    let is_thread = pid == parent.pid;
    let who = ProcessStamp { pid, ..parent };
    let event = Event {
        who,
        tag: Tag::FORK,
        detail: parent.pid,
        ..Event::zeroed()
    };
    if !is_thread && EVENTS.output::<Event>(&event, wake_if_filling()).is_err() {
        lose_detail();
    }
    0
}

#[raw_tracepoint(tracepoint = "sched_process_exec")]
fn exec(_: RawTracePointContext) -> i32 {
    if !in_job() {
        return 0;
    }
    let memory: u64 = member(current_task(), setting!(offsets.task_mm));
    let start: u64 = member(memory, setting!(offsets.mm_arg_start));
    let len = member::<u64>(memory, setting!(offsets.mm_arg_end)).wrapping_sub(start);
    let event = Event {
        who: current(),
        tag: Tag::EXEC,
        detail: len as u32,
        ..Event::zeroed()
    };
    report_namespace(current_task(), event.who.pid);
    if len <= SHORT_ARGS as u64 {
        snapshot::<SHORT_ARGS>(&event, start, len);
    } else {
        snapshot::<MAX_ARGS>(&event, start, len);
    }
    0
}

#[inline(always)]
fn snapshot<const SIZE: usize>(event: &Event, start: u64, len: u64) {
    let flags = if attached() && setting!(selection.wake_at_exec) != 0 {
        WAKE
    } else {
        wake_if_filling()
    };
    let Some(mut entry) = EVENTS.reserve::<Record<[u8; SIZE]>>(0) else {
        return lose_detail();
    };
    let record = entry.as_mut_ptr();
    // SAFETY: the ring reserved this much, and the copy is bounded by the size of `tail`.
    unsafe {
        (*record).event = *event;
        let len = core::ptr::read_volatile(&len).min(SIZE as u64) as u32;
        generated::bpf_probe_read_user((&raw mut (*record).tail).cast(), len, start as *const _);
    }
    entry.submit(flags);
}
