//! Keeps the job from the host's Unix sockets, on kernels whose Landlock cannot.

use aya_ebpf::helpers::generated::bpf_probe_read_kernel;
use aya_ebpf::macros::lsm_cgroup;
use aya_ebpf::programs::LsmContext;
use fence_common::table::UnixName;

use super::maps::{UNIX_NAMES, setting};
use super::process::member;
use super::{PASS, REFUSE};

/// `sun_family` stands before the name.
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
    if is_own || (other != 0 && address == 0) {
        return PASS;
    }
    let len = member::<u32>(address, setting!(offsets.unix_address_len)).wrapping_sub(FAMILY);
    // In words, which the verifier follows eight times as fast as bytes.
    let mut name = [0_u64; size_of::<UnixName>() / 8];
    let path = address + u64::from(setting!(offsets.unix_address_name) + FAMILY);
    // SAFETY: the mask keeps the copy within `name`.
    unsafe { bpf_probe_read_kernel(name.as_mut_ptr().cast(), len & 127, path as *const _) };
    if len != 0
        && UNIX_NAMES
            .get_ptr(bytemuck::cast_ref::<_, UnixName>(&name))
            .is_some()
    {
        PASS
    } else {
        REFUSE
    }
}
