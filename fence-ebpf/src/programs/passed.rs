//! Sockets that a service manager passes to the job may only reply to their clients.
//!
//! A socket belongs to the cgroup that made it, and so do those accepted from it. These programs
//! therefore go on that cgroup, where they leave every other socket alone.

use aya_ebpf::bindings::bpf_sock;
use aya_ebpf::macros::cgroup_skb;
use aya_ebpf::programs::SkBuffContext;
use bytemuck::Zeroable;
use fence_common::address::{TCP, Target};
use fence_common::event::{Cause, Tag};
use fence_common::table::{NameId, PeerKey};

use super::call::{Call, hooks};
use super::maps::{CALLERS, PASSED_PORTS, current_cgroup, owner, passed, passed_or_new, state};
use super::packet::{Buffer, Packet};
use super::{PASS, REFUSE, process, report};

/// Returned instead of a port for a socket that was not passed. With an `Option`, the compiler may
/// compute on the unset payload of `None`, which the verifier refuses if that register last held a
/// pointer.
const NOT_PASSED: u64 = u64::MAX;

impl<const V6: bool> Call<V6> {
    #[inline(always)]
    fn allow_only_replies(&self, tag: Tag) -> i32 {
        // A connection that was queued before the job started has no mark yet. Recognize it as a
        // socket that the job uses but did not create.
        let is_passed = passed(self.socket()).is_some()
            || current_cgroup() == owner().cgroup_id && state(self.socket()).is_none();
        let target = self.target();
        // Port 0 is a connected send with control messages, which the egress hook checks.
        if !is_passed || !target.is_tcp() && (target.port == 0 || self.was_called_by(&target)) {
            return PASS;
        }
        let about = PeerKey::new(target, NameId::NONE, Default::default());
        report::denial(tag, Cause::PASSED_SOCKET, &process::current(), &about, 0);
        REFUSE
    }

    /// Records a datagram's sender, so that the job may reply. This is done at `recvmsg`, not at
    /// ingress, because the datagram that activated the service arrived before the programs were
    /// attached.
    #[inline(always)]
    fn record_sender(&self) -> i32 {
        if passed(self.socket()).is_some() {
            // If this fails, the reply is denied.
            let _ = CALLERS.insert(self.caller(&self.target()), 0, 0);
        }
        PASS
    }
}

hooks!(
    connect4 as passed_connect4,
    connect6 as passed_connect6,
    allow_only_replies(Tag::DENIED_CONNECT)
);
hooks!(
    sendmsg4 as passed_sendmsg4,
    sendmsg6 as passed_sendmsg6,
    allow_only_replies(Tag::DENIED_SEND)
);
hooks!(
    recvmsg4 as passed_recvmsg4,
    recvmsg6 as passed_recvmsg6,
    record_sender()
);

#[cgroup_skb(egress)]
fn passed_egress(context: SkBuffContext) -> i32 {
    let buffer = Buffer(context.skb.skb);
    let mut packet = Packet::zeroed();
    let Some(socket) = buffer.socket() else {
        return PASS;
    };
    packet.read(buffer, socket.protocol as u8);
    let port = granted_port(socket, &packet, &packet.source);
    if port == NOT_PASSED {
        return PASS;
    }
    let is_answer = if packet.source.is_tcp() {
        !packet.opens_connection()
    } else {
        CALLERS
            .get_ptr(buffer.caller(&packet.destination))
            .is_some()
    };
    i32::from(is_answer && packet.has_options == 0 && port == packet.source.port.into())
}

/// Keeps a passed socket to its own port. The job could otherwise disconnect it and listen on
/// another.
#[cgroup_skb(ingress)]
fn passed_ingress(context: SkBuffContext) -> i32 {
    let buffer = Buffer(context.skb.skb);
    let mut packet = Packet::zeroed();
    let Some(socket) = buffer.socket() else {
        return PASS;
    };
    packet.read(buffer, socket.protocol as u8);
    let port = granted_port(socket, &packet, &packet.destination);
    i32::from(port == NOT_PASSED || port == packet.destination.port.into())
}

/// The port of a socket that was passed to the job. An accepted one is marked by its first packet.
#[inline(always)]
fn granted_port(socket: &mut bpf_sock, packet: &Packet, local: &Target) -> u64 {
    if let Some(mark) = passed(socket) {
        return mark.port;
    }
    if socket.protocol != u32::from(TCP)
        || packet.opens_connection()
        || PASSED_PORTS.get_ptr(local.port).is_none()
    {
        return NOT_PASSED;
    }
    if let Some(mark) = passed_or_new(socket) {
        mark.port = local.port.into();
    }
    local.port.into()
}
