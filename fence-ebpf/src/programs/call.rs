//! The context of a hook on a system call that names an address, the same for IPv4 and IPv6.

use core::ptr::{read_volatile, write_volatile};

use aya_ebpf::bindings::bpf_sock;
use aya_ebpf::helpers::{bpf_get_netns_cookie, bpf_get_socket_cookie};
use aya_ebpf::programs::SockAddrContext;
use fence_common::address::{Address, Target};
use fence_common::table::CallerKey;

use super::maps::CALLERS;

/// The verifier lets each hook touch only its own family's fields.
pub struct Call<const V6: bool>(pub SockAddrContext);

impl<const V6: bool> Call<V6> {
    #[inline(always)]
    pub fn socket(&self) -> *mut bpf_sock {
        // SAFETY: the context is valid for the whole program.
        unsafe { (*self.0.sock_addr).__bindgen_anon_1.sk }
    }

    #[inline(always)]
    pub fn target(&self) -> Target {
        // SAFETY: as above. Volatile keeps each access a plain word, as the verifier demands.
        unsafe {
            let call = &*self.0.sock_addr;
            let address = if V6 {
                let words = &call.user_ip6;
                let word = |index: usize| read_volatile(&words[index]);
                Address::v6([word(0), word(1), word(2), word(3)])
            } else {
                Address::v4(read_volatile(&call.user_ip4))
            };
            let port = u16::from_be(read_volatile(&call.user_port) as u16);
            Target {
                address,
                port,
                protocol: read_volatile(&call.protocol) as u16,
                zero: 0,
            }
        }
    }

    #[inline(always)]
    pub fn rewrite(&self, target: &Target) {
        // SAFETY: as above.
        unsafe {
            let call = &mut *self.0.sock_addr;
            if V6 {
                for index in 0..4 {
                    write_volatile(&mut call.user_ip6[index], target.address.words()[index]);
                }
            } else {
                write_volatile(&mut call.user_ip4, target.address.words()[3]);
            }
            write_volatile(&mut call.user_port, target.port.to_be().into());
        }
    }

    #[inline(always)]
    pub fn network_namespace(&self) -> u64 {
        // SAFETY: the context is valid for the whole program.
        unsafe { bpf_get_netns_cookie(self.0.sock_addr.cast()) }
    }

    #[inline(always)]
    pub fn source_port(&self) -> u16 {
        // SAFETY: the context's socket is valid for the whole program.
        unsafe { (*self.socket()).src_port as u16 }
    }

    /// The `CALLERS` key that records `peer` as having sent a datagram to this socket.
    #[inline(always)]
    pub fn caller(&self, peer: &Target) -> CallerKey {
        CallerKey {
            // SAFETY: the context is valid for the whole program.
            cookie: unsafe { bpf_get_socket_cookie(self.0.sock_addr.cast()) },
            peer: *peer,
        }
    }

    /// Whether `peer` has sent a datagram to this socket.
    #[inline(always)]
    pub fn was_called_by(&self, peer: &Target) -> bool {
        CALLERS.get_ptr(self.caller(peer)).is_some()
    }
}

/// Defines a program for each family, as `HOOK as NAME`, from one method of [`Call`].
macro_rules! hooks {
    ($hook4:ident as $v4:ident, $hook6:ident as $v6:ident, $method:ident($($argument:expr)?)) => {
        #[aya_ebpf::macros::cgroup_sock_addr($hook4)]
        fn $v4(context: aya_ebpf::programs::SockAddrContext) -> i32 {
            Call::<false>(context).$method($($argument)?)
        }

        #[aya_ebpf::macros::cgroup_sock_addr($hook6)]
        fn $v6(context: aya_ebpf::programs::SockAddrContext) -> i32 {
            Call::<true>(context).$method($($argument)?)
        }
    };
}
pub(super) use hooks;
