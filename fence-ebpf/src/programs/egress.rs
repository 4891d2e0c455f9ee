//! The last check, on every packet that one of the job's sockets sends.
//!
//! This hook runs after destination NAT, so the packet's address may not be the one that was
//! allowed. It therefore uses the verdict stored in the socket whenever that is sure to apply to
//! this packet.

use aya_ebpf::bindings::bpf_sock;
use aya_ebpf::macros::cgroup_skb;
use aya_ebpf::programs::SkBuffContext;
use bytemuck::Zeroable;
use fence_common::address::{TCP, Target, UDP};
use fence_common::event::{Cause, ResetRequest, Tag};
use fence_common::lists::ListId;
use fence_common::socket::{SocketState, Status};
use fence_common::table::{NameId, PeerKey};
use fence_common::verdict::{Tables, Verdict, decide};

use super::listener::{self, Listener};
use super::maps::{
    CALLERS, Kernel, RESETS, add, add_peer, attached, audits, control, counters, covers_host,
    is_audited, is_unfiltered, list_of, listens, peer_stats, state, state_or_new,
};
use super::packet::{Buffer, Packet};
use super::{PASS, REFUSE, link_layer, report, resolver};

#[cgroup_skb(egress)]
fn egress(context: SkBuffContext) -> i32 {
    let buffer = Buffer(context.skb.skb);
    let Some(socket) = buffer.socket() else {
        return as_reply(buffer);
    };
    let protocol = socket.protocol;
    // Under `fence attach` every UDP socket has state by now, unless memory has run out.
    let state = if attached() && protocol == u32::from(UDP) {
        state_or_new(socket)
    } else {
        state(socket)
    };
    let Some(state) = state else {
        return as_reply(buffer);
    };
    if is_unfiltered(state) {
        return PASS;
    }
    let mut packet = Packet::zeroed();
    if covers_host() && state.status == Status::RAW {
        packet.read(buffer, UDP);
        return link_layer::raw_packet(&packet, state);
    }
    packet.read(buffer, protocol as u8);
    if protocol == u32::from(TCP) {
        segment(buffer, socket, state, &packet)
    } else if protocol == u32::from(UDP) {
        datagram(buffer, state, &packet)
    } else {
        as_reply(buffer)
    }
}

/// Filters a packet from a socket that made no outbound connection: a listener or an accepted
/// socket. It may go only to this host, or to clients of a `listen` port.
#[inline(never)]
fn as_reply(buffer: Buffer) -> i32 {
    if attached() || buffer.leaves_by_loopback() {
        return PASS;
    }
    let mut packet = Packet::zeroed();
    packet.read(buffer, TCP);
    i32::from(packet.has_options == 0 && !packet.opens_connection() && listens(&packet.source))
}

#[inline(always)]
fn segment(buffer: Buffer, socket: &bpf_sock, state: &mut SocketState, packet: &Packet) -> i32 {
    match state.status {
        Status::REFUSED | Status::RESET_REQUESTED => {}
        Status::HELD if attached() => return REFUSE,
        _ if !packet.opens_connection() && state.status == Status::IDLE => {
            return as_reply(buffer);
        }
        _ => {
            let cause = check_segment(buffer, state, packet);
            if cause == Cause::NONE {
                return PASS;
            }
            report::denial(Tag::DENIED_SEND, cause, &state.owner, &state.peer, 0);
        }
    }
    refuse_connection(buffer, socket, state, packet)
}

/// Refuses this segment and all later ones, and has the connection reset.
#[inline(always)]
pub fn refuse_connection(
    buffer: Buffer,
    socket: &bpf_sock,
    state: &mut SocketState,
    packet: &Packet,
) -> i32 {
    state.unreported = 0;
    state.awaits_answer = 0;
    // If the ring is full, TCP's retransmission brings us here again.
    if state.status != Status::RESET_REQUESTED {
        state.status = Status::REFUSED;
        let reset = ResetRequest {
            cookie: buffer.cookie(),
            source: packet.source,
            destination: state.peer.target,
            bound_interface: socket.bound_dev_if,
            family: socket.family,
        };
        if RESETS.output::<ResetRequest>(&reset, report::WAKE).is_ok() {
            state.status = Status::RESET_REQUESTED;
        }
    }
    // The reset that ends the connection still has to get out.
    i32::from(packet.is_reset() && packet.has_options == 0)
}

/// Returns why a segment is denied, or `Cause::NONE`.
#[inline(always)]
fn check_segment(buffer: Buffer, state: &mut SocketState, packet: &Packet) -> Cause {
    if packet.has_options != 0 && !(attached() && is_audited(state)) {
        return Cause::IP_OPTIONS;
    }
    let is_syn = packet.opens_connection();
    if is_syn && is_misdirected(buffer, packet, list_of(state)) {
        return Cause::IP_OPTIONS;
    }
    match state.status {
        Status::OPEN | Status::CHECKING => {}
        Status::RESOLVER => {
            if is_syn {
                resolver::record_flow(packet, 0, state);
            }
            return Cause::NONE;
        }
        // Check the listener again at the SYN. The source port is known only now, and it selects
        // among `SO_REUSEPORT` listeners.
        Status::OWN if !is_syn || stays_in_job(buffer, packet) => return Cause::NONE,
        // A published port: the engine holds it, and destination NAT leads on to a container.
        Status::OWN if attached() && is_open(list_of(state), &packet.destination) => {
            return Cause::NONE;
        }
        Status::OWN if !is_audited(state) => return Cause::HOST_SERVICE,
        // In an audit: destination NAT redirected it to a server outside the job, such as a
        // container's.
        Status::OWN => {
            let cause = Cause::HOST_SERVICE;
            report::denial(Tag::DENIED_CONNECT, cause, &state.owner, &state.peer, 0);
            state.status = Status::OPEN;
            state.audited = 1;
        }
        _ => {
            return if attached() {
                Cause::NONE
            } else {
                Cause::UNLISTED
            };
        }
    }
    // A retransmitted SYN has the same sequence number, and must not restart the check.
    if is_syn && state.first_byte != packet.sequence.wrapping_add(1) {
        state.first_byte = packet.sequence.wrapping_add(1);
        state.next_byte = state.first_byte;
        state.unreported = 1;
        state.awaits_answer = 1;
        state.name_checked = 0;
        state.first_bytes.begin(&state.peer.target);
        add_peer(&state.peer);
    }
    // A connection that is being checked is reported and counted by `name_check`, which runs next.
    let is_open = state.status == Status::OPEN;
    if is_open {
        report::connection(state);
    }
    if count_sent(state, if is_open { packet.payload_len } else { 0 }) {
        Cause::NONE
    } else {
        Cause::REVOKED
    }
}

#[inline(never)]
fn is_open(list: ListId, target: &Target) -> bool {
    decide(&Kernel(list), target).0 == Verdict::Open
}

/// Whether a SYN for a local port will get to a listener of the job's, or to nobody.
#[inline(always)]
fn stays_in_job(buffer: Buffer, packet: &Packet) -> bool {
    buffer.leaves_by_loopback()
        && match listener::find(buffer.0.cast(), &packet.source, &packet.destination) {
            Listener::Job | Listener::JobOnInterface => true,
            Listener::Nobody => !listener::is_shared_with_windows(&packet.destination),
            Listener::Outsider => false,
        }
}

/// Whether a packet for a loopback address leaves by another interface, or a packet on loopback has
/// a source address that would send the reply off this host or to one of its services.
#[inline(never)]
fn is_misdirected(buffer: Buffer, packet: &Packet, list: ListId) -> bool {
    if attached() && audits(list) {
        return false;
    }
    if !buffer.leaves_by_loopback() {
        return packet.destination.address.is_loopback();
    }
    // A container that talks to itself uses its own address, which is not one of the host's.
    let is_to_itself = attached() && packet.source.address == packet.destination.address;
    !is_to_itself && Kernel(list).network(&packet.source.address).local == 0
        || !packet.source.is_tcp()
            && listener::may_reach_outsider(buffer.0.cast(), &packet.destination, &packet.source)
}

/// Counts bytes sent to the socket's peer. Returns false if a reload has taken that peer off the list.
#[inline(always)]
pub fn count_sent(state: &SocketState, bytes: u32) -> bool {
    let Some(peer_stats) = peer_stats(&state.peer) else {
        // `PEERS` was full, so revocation cannot be tracked. End the connection at any reload.
        return is_audited(state) || control().generation == state.generation;
    };
    if state.is_revoked(peer_stats) {
        return false;
    }
    if bytes > 0 {
        add(&mut peer_stats.sent, bytes.into());
        report::traffic();
    }
    true
}

#[inline(always)]
fn datagram(buffer: Buffer, state: &mut SocketState, packet: &Packet) -> i32 {
    let mut about = PeerKey::new(packet.destination, NameId::NONE, state.owner.cgroup);
    let cause = if packet.has_options != 0 || is_misdirected(buffer, packet, list_of(state)) {
        Cause::IP_OPTIONS
    } else if resolver::slot_of(&packet.destination).is_some() {
        let mut id = 0_u16;
        buffer.load(packet.payload_at, &mut id);
        resolver::record_flow(packet, u16::from_be(id), state);
        add(&mut counters().queries, 1);
        return PASS;
    } else if state.status == Status::OPEN
        && (state.mixed == 0 || state.peer.target.same_as(&packet.destination))
    {
        if count_sent(state, packet.payload_len) {
            report::connection(state);
            return PASS;
        }
        about = state.peer;
        Cause::REVOKED
    } else {
        check_datagram(buffer, state, packet, &mut about)
    };
    if cause == Cause::NONE {
        return PASS;
    }
    report::denial(Tag::DENIED_SEND, cause, &state.owner, &about, 0);
    if !is_audited(state) || cause == Cause::IP_OPTIONS && !attached() {
        return REFUSE;
    }
    count_datagram(state, &about, packet);
    PASS
}

#[inline(always)]
fn check_datagram(
    buffer: Buffer,
    state: &SocketState,
    packet: &Packet,
    about: &mut PeerKey,
) -> Cause {
    if link_layer::is_dhcp(packet.source.port, packet.destination.port) && state.is_dhcp_client != 0
        || CALLERS
            .get_ptr(buffer.caller(&packet.destination))
            .is_some()
    {
        return Cause::NONE;
    }
    let (verdict, name) = decide(&Kernel(list_of(state)), &packet.destination);
    about.name = name;
    match verdict {
        Verdict::Open => {
            count_datagram(state, about, packet);
            Cause::NONE
        }
        Verdict::Local
            if buffer.leaves_by_loopback()
                && !listener::may_reach_outsider(
                    buffer.0.cast(),
                    &packet.source,
                    &packet.destination,
                ) =>
        {
            Cause::NONE
        }
        Verdict::Local => Cause::HOST_SERVICE,
        Verdict::Denied => Cause::DENIED_ADDRESS,
        Verdict::Unlisted | Verdict::Checked => Cause::UNLISTED,
    }
}

/// Counts a datagram to a destination other than the socket's peer.
#[inline(never)]
fn count_datagram(state: &SocketState, about: &PeerKey, packet: &Packet) {
    if add_peer(about) {
        report::detail(Tag::ALLOWED, &state.owner, about);
    }
    match peer_stats(about) {
        Some(peer_stats) => add(&mut peer_stats.sent, packet.payload_len.into()),
        None => report::lose_detail(),
    }
}
