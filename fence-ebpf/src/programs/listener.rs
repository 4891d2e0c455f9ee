//! Who listens on a port of this host.

use core::ffi::c_void;

use aya_ebpf::bindings::{BPF_F_CURRENT_NETNS, bpf_sock_tuple};
use aya_ebpf::helpers::{bpf_sk_lookup_tcp, bpf_sk_lookup_udp, bpf_sk_release};
use fence_common::address::{Address, Target};

use super::maps::{is_uncovered_socket, passed, setting, state};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Listener {
    Nobody,
    Job,
    /// The job's, but bound to an interface, so that it leaves the port free on the others.
    JobOnInterface,
    Outsider,
}

/// Whether a datagram from `source` to `target`, which is local, could reach an outside socket.
///
/// The lookup misses a socket that is bound to the interface which has the target's address. So off
/// loopback, the port must be held by the job on every interface.
#[inline(always)]
pub fn may_reach_outsider(context: *mut c_void, source: &Target, target: &Target) -> bool {
    match find(context, source, target) {
        Listener::Job => false,
        Listener::Outsider => true,
        Listener::Nobody | Listener::JobOnInterface => {
            !target.address.is_loopback() || is_shared_with_windows(target)
        }
    }
}

/// Under mirrored networking, a port of `127.0.0.1` that is free here may be a Windows service's.
#[inline(always)]
pub fn is_shared_with_windows(target: &Target) -> bool {
    setting!(localhost_interface) != 0 && target.address == Address::LOOPBACK_V4
}

/// Whose socket a packet from `source` to `target` would reach. The target must be local: a
/// wildcard listener matches any address.
#[inline(never)]
pub fn find(context: *mut c_void, source: &Target, target: &Target) -> Listener {
    // SAFETY: the tuple is plain data, and `size` is that of the half of the union that is filled.
    // The socket is used only until it is released.
    unsafe {
        let mut tuple: bpf_sock_tuple = core::mem::zeroed();
        let size = if target.address.is_v4() {
            let v4 = &mut tuple.__bindgen_anon_1.ipv4;
            (v4.saddr, v4.sport) = (source.address.words()[3], source.port.to_be());
            (v4.daddr, v4.dport) = (target.address.words()[3], target.port.to_be());
            size_of_val(v4) as u32
        } else {
            let v6 = &mut tuple.__bindgen_anon_1.ipv6;
            (v6.saddr, v6.sport) = (source.address.words(), source.port.to_be());
            (v6.daddr, v6.dport) = (target.address.words(), target.port.to_be());
            size_of_val(v6) as u32
        };
        let namespace = BPF_F_CURRENT_NETNS as u64;
        let socket = if target.is_tcp() {
            bpf_sk_lookup_tcp(context, &mut tuple, size, namespace, 0)
        } else {
            bpf_sk_lookup_udp(context, &mut tuple, size, namespace, 0)
        };
        if socket.is_null() {
            return Listener::Nobody;
        }
        let listener = match state(socket) {
            None if setting!(passed_sockets) != 0 && passed(socket).is_some() => Listener::Job,
            None => Listener::Outsider,
            Some(state) if is_uncovered_socket(state) => Listener::Outsider,
            Some(_) if (*socket).bound_dev_if == 0 => Listener::Job,
            Some(_) => Listener::JobOnInterface,
        };
        bpf_sk_release(socket.cast());
        listener
    }
}
