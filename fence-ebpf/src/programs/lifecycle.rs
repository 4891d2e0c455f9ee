//! Which sockets and devices the job may open.

use aya_ebpf::bindings::BPF_DEVCG_DEV_BLOCK;
use aya_ebpf::macros::{cgroup_device, cgroup_sock};
use aya_ebpf::programs::{DeviceContext, SockContext};
use bytemuck::Zeroable;
use fence_common::address::{TCP, UDP};
use fence_common::event::{Cause, Tag};
use fence_common::socket::Status;
use fence_common::table::PeerKey;

use super::coverage::is_uncovered;
use super::current_list::current_list;
use super::discovery::report_namespace;
use super::link_layer::{SOCK_RAW, is_host_process};
use super::maps::{attached, audits, is_exempt, state, state_or_new};
use super::{PASS, REFUSE, process, refuse_with, report};

const SOCK_STREAM: u32 = 1;
const SOCK_DGRAM: u32 = 2;
const MPTCP: u32 = 262;
const EPROTONOSUPPORT: i32 = 93;

#[cgroup_sock(sock_create)]
fn sock_create(context: SockContext) -> i32 {
    // SAFETY: the context is valid for the whole program.
    let (kind, protocol) = unsafe { ((*context.sock).type_, (*context.sock).protocol) };
    let owner = process::current();
    if is_uncovered(&owner) {
        return PASS;
    }
    if is_exempt() {
        if let Some(state) = state_or_new(context.sock) {
            state.status = Status::EXEMPT;
        }
        return PASS;
    }
    if protocol == MPTCP {
        // Runtimes probe for MPTCP and fall back to TCP, so this is not reported as a denial.
        return refuse_with(EPROTONOSUPPORT);
    }
    report_namespace(process::current_task(), owner.pid);
    let is_hosts_raw = kind == SOCK_RAW && is_host_process();
    if !is_hosts_raw
        && (kind, protocol) != (SOCK_STREAM, TCP.into())
        && (kind, protocol) != (SOCK_DGRAM, UDP.into())
    {
        let mut about = PeerKey::zeroed();
        about.target.protocol = protocol as u16;
        report::denial(Tag::DENIED_SOCKET, Cause::NONE, &owner, &about, kind);
        return if attached() && audits(current_list().list) {
            PASS
        } else {
            REFUSE
        };
    }
    // Having state is what marks a socket as the job's own.
    let Some(state) = state_or_new(context.sock) else {
        return REFUSE;
    };
    state.owner = owner;
    if is_hosts_raw {
        state.status = Status::RAW;
    }
    PASS
}

#[cgroup_sock(sock_release)]
fn sock_release(context: SockContext) -> i32 {
    if let Some(state) = state(context.sock)
        && state.peer.target.is_tcp()
    {
        report::end_of_connection(state);
    }
    PASS
}

/// Does nothing. The kernel cuts its link once a removed cgroup has lost its last socket, which tells the
/// helper that the other programs have stopped running for that cgroup too.
#[cfg(not(feature = "attach"))]
#[cgroup_sock(sock_release)]
fn witness(_: SockContext) -> i32 {
    PASS
}

/// Denies block devices to a root job. Root owns the device nodes, so it could otherwise open a
/// disk without any capability.
#[cgroup_device]
fn device(context: DeviceContext) -> i32 {
    // SAFETY: the context is valid for the whole program.
    let kind = unsafe { (*context.device).access_type } & 0xffff;
    if kind == BPF_DEVCG_DEV_BLOCK {
        REFUSE
    } else {
        PASS
    }
}
