//! Diagnostics for `--verbose`. They have a program of their own, since the verifier takes its time
//! even over code that is switched off.

use aya_ebpf::macros::cgroup_sock;
use aya_ebpf::programs::SockContext;

use super::maps::state;
use super::{PASS, report};

#[cgroup_sock(sock_release)]
fn trace(context: SockContext) -> i32 {
    if let Some(state) = state(context.sock)
        && state.peer.target.port != 0
    {
        report::closed(state);
    }
    PASS
}
