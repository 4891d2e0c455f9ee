//! Filters every packet that arrives for one of the job's sockets. Clients on the network can reach
//! only a `listen` port.

use aya_ebpf::macros::cgroup_skb;
use aya_ebpf::programs::SkBuffContext;
use bytemuck::Zeroable;
use fence_common::address::{TCP, Target, UDP};
use fence_common::event::Tag;
use fence_common::socket::{SocketState, Status};
use fence_common::table::{NameId, PeerKey};
use fence_common::verdict::{Verdict, decide};

use super::maps::{
    CALLERS, Kernel, add, attached, auditing, audits, is_uncovered_socket, listens, peer_stats,
    state,
};
use super::packet::{Buffer, Packet};
use super::{PASS, REFUSE, name_check, report, resolver};

#[cgroup_skb(ingress)]
fn ingress(context: SkBuffContext) -> i32 {
    let buffer = Buffer(context.skb.skb);
    let Some(socket) = buffer.socket() else {
        return (attached() || buffer.came_by_loopback()).into();
    };
    let protocol = socket.protocol;
    let mut packet = Packet::zeroed();
    packet.read(buffer, protocol as u8);
    let state = state(socket);
    if state.as_deref().is_some_and(is_uncovered_socket) {
        return PASS;
    }
    if protocol == u32::from(UDP) {
        return datagram(buffer, state, &packet);
    }
    let Some(state) = state.filter(|_| protocol == u32::from(TCP)) else {
        return allows_inbound(buffer, &packet).into();
    };
    // A socket that once connected may be listening by now.
    if packet.opens_connection() && !allows_inbound(buffer, &packet) {
        let target = Target {
            port: packet.destination.port,
            ..packet.source
        };
        let about = PeerKey::new(target, NameId::NONE, state.owner.cgroup);
        // Anyone on the network can send these, so they must not crowd out the job's own denials.
        report::detail(Tag::DENIED_INBOUND, &state.owner, &about);
        return REFUSE;
    }
    if !packet.is_reset() {
        state.awaits_answer = 0;
    }
    if state.status == Status::CHECKING {
        name_check::read_reply(buffer, state, &packet);
    }
    match state.status {
        Status::OPEN | Status::CHECKING if packet.source.same_as(&state.peer.target) => {
            if packet.payload_len > 0 {
                report::connection(state);
            }
            count_received(state, packet.payload_len).into()
        }
        _ => allows_inbound(buffer, &packet).into(),
    }
}

/// Whether an unsolicited packet is allowed in.
#[inline(always)]
fn allows_inbound(buffer: Buffer, packet: &Packet) -> bool {
    attached()
        || buffer.came_by_loopback()
        || packet.has_options == 0 && listens(&packet.destination)
}

/// Counts bytes from the socket's peer. Returns false if a reload has taken that peer off the list.
#[inline(always)]
fn count_received(state: &SocketState, bytes: u32) -> bool {
    let Some(peer_stats) = peer_stats(&state.peer) else {
        return true;
    };
    if state.is_revoked(peer_stats) {
        return false;
    }
    if bytes > 0 {
        add(&mut peer_stats.received, bytes.into());
        report::traffic();
    }
    true
}

#[inline(always)]
fn datagram(buffer: Buffer, state: Option<&mut SocketState>, packet: &Packet) -> i32 {
    if let Some(state) = &state
        && state.status == Status::OPEN
        && packet.source.same_as(&state.peer.target)
    {
        return count_received(state, packet.payload_len).into();
    }
    if buffer.came_by_loopback() && resolver::slot_of(&packet.source).is_some() {
        return PASS;
    }
    // A reply from somewhere that the job may send to, or has under an audit.
    let (list, cgroup) = match &state {
        Some(state) if attached() => (state.assigned.list, state.owner.cgroup),
        _ => Default::default(),
    };
    let (verdict, name) = decide(&Kernel(list), &packet.source);
    let peer_stats = peer_stats(&PeerKey::new(packet.source, name, cgroup));
    if verdict == Verdict::Open || audits(list) && peer_stats.is_some() {
        if let Some(peer_stats) = peer_stats {
            add(&mut peer_stats.received, packet.payload_len.into());
        }
        return PASS;
    }
    // Record the sender as a client, so that the job may reply. Skip a destination in `PEERS`: a
    // host that a reload revoked must not regain access by sending a datagram.
    let allowed = allows_inbound(buffer, packet);
    if allowed && peer_stats.is_none() {
        let _ = CALLERS.insert(buffer.caller(&packet.source), 0, 0);
    }
    // An audit cannot recognize every reply: destination NAT changes its source, and `PEERS` can be
    // full. So a socket with `mixed` set accepts any datagram.
    let may_be_reply = auditing() && state.is_some_and(|state| state.mixed != 0);
    (allowed || may_be_reply).into()
}
