//! Brings a socket's state up to date for the egress hook of `fence attach`, whose own stack has no
//! room for this.

use aya_ebpf::bindings::bpf_sock;
use aya_ebpf::macros::cgroup_skb;
use aya_ebpf::programs::SkBuffContext;
use fence_common::address::UDP;
use fence_common::event::Cause;
use fence_common::socket::{SocketState, Status};
use fence_common::verdict::{Verdict, decide};

use super::coverage::Cgroup;
use super::maps::{Kernel, control, is_unfiltered, list_of, selects_by_name, state, state_or_new};
use super::packet::Buffer;
use super::process::member;
use super::{PASS, lists, stream};

#[cgroup_skb(egress)]
fn before_egress(context: SkBuffContext) -> i32 {
    let Some(socket) = Buffer(context.skb.skb).socket() else {
        return PASS;
    };
    let is_udp = socket.protocol == u32::from(UDP);
    let state = match state(socket) {
        Some(state) => Some(state),
        None if is_udp => first_state(socket),
        None => None,
    };
    let Some(state) = state.filter(|state| !is_unfiltered(state)) else {
        return PASS;
    };
    if state.assigned.generation != control().generation {
        let cgroup = cgroup_of(socket);
        state.assigned = lists::assignment(cgroup.id(), || cgroup);
    }
    if state.status == Status::HELD && !state.assigned.is_pending() {
        release(state);
    }
    PASS
}

/// A UDP socket with no state is older than the attachment, and may be an uncovered process's.
#[inline(always)]
fn first_state(socket: *mut bpf_sock) -> Option<&'static mut SocketState> {
    let is_uncovered = selects_by_name() && !cgroup_of(socket).is_covered();
    let state = state_or_new(socket)?;
    if is_uncovered {
        state.status = Status::UNCOVERED;
    }
    Some(state)
}

#[inline(always)]
fn cgroup_of(socket: *mut bpf_sock) -> Cgroup {
    // The verifier allows no arithmetic on a socket's pointer, but does on a copy from memory.
    Cgroup::of_socket(member((&raw const socket) as u64, 0))
}

/// Gives the verdict that the connect hook had to put off.
#[inline(always)]
fn release(state: &mut SocketState) {
    state.generation = state.assigned.generation;
    let (verdict, name) = decide(&Kernel(list_of(state)), &state.peer.target);
    state.peer.name = name;
    let cause = match verdict {
        Verdict::Open | Verdict::Checked => Cause::NONE,
        Verdict::Unlisted => Cause::UNLISTED,
        Verdict::Denied => Cause::DENIED_ADDRESS,
        Verdict::Local => Cause::HOST_SERVICE,
    };
    if !stream::open(state, verdict, cause) {
        state.status = Status::REFUSED;
    }
}
