//! Diagnostics for `--verbose`. They have a program of their own, since the verifier takes its time
//! even over code that is switched off.

use aya_ebpf::macros::cgroup_sock;
use aya_ebpf::programs::SockContext;
use aya_log_ebpf::debug;

use super::PASS;
use super::maps::state;

#[cgroup_sock(sock_release)]
fn trace(context: SockContext) -> i32 {
    if let Some(state) = state(context.sock)
        && state.peer.target.port != 0
    {
        let target = &state.peer.target;
        debug!(
            &context,
            "pid {} closed a socket to [{:i}]:{}, IP protocol {}, standing {}",
            state.owner.pid,
            bytemuck::cast::<_, [u8; 16]>(target.address),
            target.port,
            target.protocol,
            bytemuck::cast::<_, u8>(state.standing)
        );
    }
    PASS
}
