//! Keeps a job from the host's abstract Unix sockets, from a hook that is told only the name.
//!
//! To learn whose socket has that name, it searches the network namespace's table of sockets.

use core::ffi::c_void;

use aya_ebpf::helpers::bpf_loop;
use aya_ebpf::programs::SockAddrContext;
use fence_common::table::UnixRole;

use super::coverage::is_jobs_own;
use super::maps::setting;
use super::process::member;
use super::unix_name::{Name, UnixAddress};
use super::{PASS, REFUSE, refuse_with};

/// The abstract sockets are in the upper half of the table. The search goes through all of that
/// half, and so does not depend on the kernel's hash function.
const FIRST_BUCKET: u32 = 256;
const BUCKETS: u32 = 512;
/// The table is read without its locks, so a chain could seem to have no end.
const MAX_STEPS: u32 = 1 << 20;
const ECONNREFUSED: i32 = 111;

struct Search {
    name: Name,
    len: u32,
    /// Sockets of different types can have the same name.
    socket_type: u16,
    buckets: u64,
    next_bucket: u32,
    /// The `struct hlist_node` of the next socket in the current bucket, or zero.
    next_node: u64,
    /// The `struct sock` that has the name, or zero.
    found: u64,
}

/// The address that was passed to `connect` or `sendmsg`.
#[inline(always)]
pub fn requested_address(context: &SockAddrContext) -> UnixAddress {
    let call = context.sock_addr as u64;
    UnixAddress {
        at: member(call, setting!(offsets.sock_addr_uaddr)),
        len: member(call, setting!(offsets.sock_addr_uaddrlen)),
    }
}

#[inline(always)]
pub fn judge(context: &SockAddrContext) -> i32 {
    let address = requested_address(context);
    if !address.is_abstract() {
        return PASS;
    }
    let socket: u64 = member(context.sock_addr as u64, setting!(offsets.sock_addr_sk));
    let namespace: u64 = member(socket, setting!(offsets.sock_net));
    let mut search = Search {
        name: Name::default(),
        len: address.len,
        socket_type: member(socket, setting!(offsets.sock_type)),
        buckets: member(namespace, setting!(offsets.net_unix_buckets)),
        next_bucket: FIRST_BUCKET,
        next_node: 0,
        found: 0,
    };
    address.read_into(&mut search.name);
    if search.name.role() == UnixRole::LISTED {
        return PASS;
    }
    let callback: extern "C" fn(u64, &mut Search) -> i64 = step;
    // SAFETY: the callback has the signature that the helper calls, and `search` outlives it.
    unsafe {
        bpf_loop(
            MAX_STEPS,
            callback as *mut c_void,
            (&raw mut search).cast(),
            0,
        )
    };
    if search.found == 0 {
        // The kernel would answer the same, unless the host bound the name in the meantime.
        refuse_with(ECONNREFUSED)
    } else if is_jobs_own(search.found) {
        PASS
    } else {
        REFUSE
    }
}

/// Looks at one socket, or moves on to the next bucket.
#[inline(never)]
extern "C" fn step(_: u64, search: &mut Search) -> i64 {
    const CONTINUE: i64 = 0;
    const STOP: i64 = 1;
    if search.next_node == 0 {
        if search.next_bucket >= BUCKETS {
            return STOP;
        }
        search.next_node = member(search.buckets, search.next_bucket.wrapping_mul(8));
        search.next_bucket += 1;
        return CONTINUE;
    }
    let socket = search
        .next_node
        .wrapping_sub(setting!(offsets.sock_node).into());
    search.next_node = member(search.next_node, 0);
    if search.matches(socket) {
        search.found = socket;
        return STOP;
    }
    CONTINUE
}

impl Search {
    #[inline(always)]
    fn matches(&self, socket: u64) -> bool {
        let Some(address) = UnixAddress::of_socket(socket) else {
            return false;
        };
        let socket_type: u16 = member(socket, setting!(offsets.sock_type));
        if address.len != self.len || socket_type != self.socket_type {
            return false;
        }
        let mut name = Name::default();
        address.read_into(&mut name);
        // With no branch for each word, the verifier has one path to follow.
        let pairs = name.0.iter().zip(&self.name.0);
        pairs.fold(0, |differences, (a, b)| differences | (a ^ b)) == 0
    }
}
