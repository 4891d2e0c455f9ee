//! Filters Unix sockets by the socket that a call is about to reach. It keeps a job from the host's
//! sockets, on kernels whose Landlock cannot do that. Under `fence attach` it closes the sockets of
//! name-lookup daemons, so that the target's C library falls back to DNS.

use core::ffi::c_void;

use aya_ebpf::macros::{cgroup_sock_addr, lsm_cgroup};
use aya_ebpf::programs::{LsmContext, RawTracePointContext, SockAddrContext};
use fence_common::table::UnixRole;

use super::abstract_sockets::{self, requested_address};
use super::coverage::{Cgroup, is_jobs_own};
use super::maps::{JOB, attached, selects_by_name, setting};
use super::process::member;
use super::unix_name::{Name, UnixAddress};
use super::{PASS, REFUSE};

const EPERM: i64 = 1;

#[lsm_cgroup(hook = "unix_stream_connect")]
fn unix_stream_connect(context: LsmContext) -> i32 {
    may_reach(context.arg(1)).into()
}

#[lsm_cgroup(hook = "unix_may_send")]
fn unix_may_send(context: LsmContext) -> i32 {
    may_reach(sock_of(context.arg(1))).into()
}

// Without the `bpf` security module, the next two override the results of the functions that call
// the hooks above. They have a tracepoint's section for the same reason as `packet_socket`.

#[unsafe(no_mangle)]
#[unsafe(link_section = "raw_tp/none")]
fn security_unix_stream_connect(context: *mut c_void) -> i64 {
    let context = RawTracePointContext::new(context);
    function_result(context.arg(0), context.arg(1))
}

#[unsafe(no_mangle)]
#[unsafe(link_section = "raw_tp/none")]
fn security_unix_may_send(context: *mut c_void) -> i64 {
    let context = RawTracePointContext::new(context);
    function_result(sock_of(context.arg(0)), sock_of(context.arg(1)))
}

/// These run for every process of the host. Like a cgroup's programs, they leave alone a socket that
/// was made outside and inherited.
#[inline(always)]
fn function_result(socket: u64, other: u64) -> i64 {
    let is_outside = matches!(JOB.current_task_under_cgroup(0), Ok(false));
    if is_outside || may_reach(other) || !Cgroup::of_socket(socket).is_covered_inline() {
        0
    } else {
        -EPERM
    }
}

/// The `struct sock` of a `struct socket`.
#[inline(always)]
fn sock_of(socket: u64) -> u64 {
    member(socket, setting!(offsets.socket_sk))
}

#[inline(always)]
fn may_reach(other: u64) -> bool {
    if !attached() && is_jobs_own(other) {
        return true;
    }
    let Some(address) = UnixAddress::of_socket(other) else {
        // A socket with no name can only be the other end of an inherited pair.
        return attached() || other != 0;
    };
    if attached() {
        !is_closed_by_attachment(address.role())
    } else {
        address.role() == UnixRole::LISTED
    }
}

/// The last resort, from Linux 6.7 on, which sees only the address that the caller gave. The loader
/// attaches it to `connect_unix` and `sendmsg_unix`. aya supports neither, so the section is that of
/// `connect4`.
#[cgroup_sock_addr(connect4)]
fn unix_address(context: SockAddrContext) -> i32 {
    if !attached() {
        return abstract_sockets::judge(&context);
    }
    let mut name = Name::default();
    requested_address(&context).read_path_into(&mut name);
    if is_closed_by_attachment(name.role()) {
        REFUSE
    } else {
        PASS
    }
}

#[inline(always)]
fn is_closed_by_attachment(role: UnixRole) -> bool {
    role == UnixRole::LOOKUP_DAEMON && (!selects_by_name() || Cgroup::current().is_covered_inline())
}
