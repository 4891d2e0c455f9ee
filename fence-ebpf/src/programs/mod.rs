//! The hooks, and what they share. All of this runs in the kernel, where the helper has loaded it.

#![allow(
    unsafe_code,
    reason = "contexts, helpers and map values are raw pointers, and the verifier checks each access"
)]

mod abstract_sockets;
mod address_hooks;
#[cfg(feature = "attach")]
mod before_egress;
mod call;
mod commands;
mod coverage;
mod current_list;
mod discovery;
mod egress;
mod ingress;
mod lifecycle;
mod link_layer;
mod listener;
#[cfg(feature = "attach")]
mod lists;
mod maps;
mod name_check;
mod packet;
mod passed;
mod process;
mod report;
mod resolver;
mod socket_options;
mod stream;
mod trace;
mod unix;
mod unix_name;

/// What a cgroup program returns.
const PASS: i32 = 1;
const REFUSE: i32 = 0;

/// Refuses a system call with `errno` in place of EPERM.
#[inline(always)]
fn refuse_with(errno: i32) -> i32 {
    // SAFETY: takes a plain integer.
    unsafe { aya_ebpf::helpers::bpf_set_retval(-errno) };
    REFUSE
}

/// The helpers that read memory are offered only to GPL-compatible programs.
#[unsafe(no_mangle)]
#[unsafe(link_section = "license")]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier rejects any program that can get here.
    loop {}
}
