//! Traffic below TCP and UDP under `fence attach`. The host needs some of it to stay on its network,
//! and a container could use it to send past the list.

use core::ffi::c_void;

use aya_ebpf::programs::RawTracePointContext;
use bytemuck::Zeroable;
use fence_common::event::{Cause, Event, Tag};
use fence_common::socket::SocketState;
use fence_common::table::PeerKey;

use super::coverage::{Cgroup, in_container};
use super::maps::{attached, auditing, covers_host, is_audited};
use super::packet::Packet;
use super::{PASS, process, report};

pub const SOCK_RAW: u32 = 3;
const SOCK_PACKET: u32 = 10;
const AF_INET: u32 = 2;
const AF_PACKET: u32 = 17;
const AF_XDP: u32 = 44;
const EPERM: i64 = 1;

/// Whether the process that is making the system call may configure the host's network.
#[inline(always)]
pub fn is_host_process() -> bool {
    covers_host() && !in_container()
}

/// Whether these are the ports of a DHCP client and its server. The client's takes root to bind.
#[inline(always)]
pub fn is_dhcp(source_port: u16, destination_port: u16) -> bool {
    covers_host() && matches!((source_port, destination_port), (68, 67) | (546, 547))
}

/// Filters a packet from a raw socket of the host's, read as UDP. Neighbour discovery and DHCP pass.
#[inline(always)]
pub fn raw_packet(packet: &Packet, state: &SocketState) -> i32 {
    if packet.destination.address.is_link_scoped()
        || packet.has_options == 0 && is_dhcp(packet.source.port, packet.destination.port)
    {
        return PASS;
    }
    let about = PeerKey::zeroed();
    report::denial(
        Tag::DENIED_SOCKET,
        Cause::NONE,
        &state.owner,
        &about,
        SOCK_RAW,
    );
    is_audited(state).into()
}

/// Refuses a container the sockets that write straight to an interface, and so pass no cgroup hook.
///
/// It overrides the result of `security_socket_create`, which needs no BPF LSM. aya does not support
/// that, so the section is a tracepoint's, whose context is the same, and the loader sets the type.
/// aya's macro for that section would discard the result.
#[unsafe(no_mangle)]
#[unsafe(link_section = "raw_tp/none")]
fn packet_socket(context: *mut c_void) -> i64 {
    let context = RawTracePointContext::new(context);
    let argument = |value: u64| value as u32;
    let family = argument(context.arg(0));
    let kind = argument(context.arg(1));
    let is_kernels = argument(context.arg(3)) != 0;
    let is_packet =
        family == AF_PACKET || family == AF_XDP || family == AF_INET && kind == SOCK_PACKET;
    if !attached()
        || !is_packet
        || is_kernels
        || !in_container()
        || !Cgroup::current().is_covered_inline()
    {
        return 0;
    }
    report::denial_inline(&Event {
        who: process::current_inline(),
        tag: Tag::DENIED_PACKET_SOCKET,
        ..Event::zeroed()
    });
    if auditing() { 0 } else { -EPERM }
}
