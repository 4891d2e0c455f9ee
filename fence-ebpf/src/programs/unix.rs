//! Filters Unix sockets. It keeps a job from connecting to the host's sockets, on kernels whose
//! Landlock cannot do that. Under `fence attach` it blocks the sockets of name-lookup daemons, so
//! that the target's C library falls back to DNS.

use aya_ebpf::helpers::generated::{bpf_probe_read_kernel, bpf_probe_read_kernel_str};
use aya_ebpf::macros::{cgroup_sock_addr, lsm_cgroup};
use aya_ebpf::programs::{LsmContext, SockAddrContext};
use fence_common::table::UnixName;

use super::coverage::Cgroup;
use super::maps::{UNIX_NAMES, attached, selects_by_name, setting};
use super::process::member;
use super::{PASS, REFUSE};

/// A [`UnixName`] as 64-bit words, which the verifier tracks eight times as fast as bytes.
type Name = [u64; size_of::<UnixName>() / 8];

/// The size of `sun_family`, which precedes the name.
const FAMILY: u32 = 2;

#[lsm_cgroup(hook = "unix_stream_connect")]
fn unix_stream_connect(context: LsmContext) -> i32 {
    may_reach(context.arg(1))
}

#[lsm_cgroup(hook = "unix_may_send")]
fn unix_may_send(context: LsmContext) -> i32 {
    may_reach(member(context.arg(1), setting!(offsets.socket_sk)))
}

#[inline(always)]
fn may_reach(other: u64) -> i32 {
    let cgroup: u64 = member(other, setting!(offsets.sock_cgroup));
    let node: u64 = member(cgroup, setting!(offsets.cgroup_kn));
    let address: u64 = member(other, setting!(offsets.unix_sock_addr));
    let is_own = member::<u64>(node, setting!(offsets.kernfs_node_id)) == setting!(cgroup_id);
    // A socket with no name can only be the other end of an inherited pair.
    if is_own && !attached() || (other != 0 && address == 0) {
        return PASS;
    }
    let len = member::<u32>(address, setting!(offsets.unix_address_len)).wrapping_sub(FAMILY);
    let mut name = Name::default();
    let path = address + u64::from(setting!(offsets.unix_address_name) + FAMILY);
    // SAFETY: the mask keeps the copy within `name`.
    unsafe { bpf_probe_read_kernel(name.as_mut_ptr().cast(), len & 127, path as *const _) };
    // `UNIX_NAMES` is an allowlist for a job, and a denylist under `fence attach`.
    let is_listed = len != 0 && is_listed(&name);
    i32::from(if attached() {
        !(is_listed && is_covered())
    } else {
        is_listed
    })
}

/// For `fence attach` on Linux 6.7 and later, when the BPF LSM is off. aya does not support the
/// `connect_unix` hook, so the section is that of `connect4` and the loader sets the real attach
/// type.
#[cgroup_sock_addr(connect4)]
fn connect_unix(context: SockAddrContext) -> i32 {
    let address: u64 = member(context.sock_addr as u64, setting!(offsets.sock_addr_uaddr));
    let (mut name, path) = (Name::default(), address + u64::from(FAMILY));
    // SAFETY: the helper writes no more than the size of `name`.
    unsafe {
        let size = size_of::<Name>() as u32;
        bpf_probe_read_kernel_str(name.as_mut_ptr().cast(), size, path as *const _);
    }
    if is_listed(&name) && is_covered() {
        REFUSE
    } else {
        PASS
    }
}

#[inline(always)]
fn is_covered() -> bool {
    !selects_by_name() || Cgroup::current().is_covered_inline()
}

#[inline(always)]
fn is_listed(name: &Name) -> bool {
    UNIX_NAMES
        .get_ptr(bytemuck::cast_ref::<_, UnixName>(name))
        .is_some()
}
