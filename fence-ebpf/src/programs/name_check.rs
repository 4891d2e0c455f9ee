//! The server-name check: the TLS SNI, or the host of each HTTP request, must be a name that resolved to
//! the connection's address.
//!
//! It is a program of its own, attached after `egress`, so that the kernel can verify the two at once.

use core::ffi::c_void;
use core::hint::black_box;
use core::mem::{offset_of, replace};

use aya_ebpf::helpers::bpf_loop;
use aya_ebpf::macros::cgroup_skb;
use aya_ebpf::programs::SkBuffContext;
use bytemuck::Zeroable;
use fence_common::address::TCP;
use fence_common::event::{Cause, Tag};
use fence_common::first_bytes::Step;
use fence_common::socket::{READ_AHEAD, SocketState, Status};
use fence_common::table::{Access, NameBytes};
use fence_common::verdict::Tables;

use super::egress::{count_sent, refuse_connection};
use super::maps::{Kernel, SERVER_NAMES, add_peer, is_audited, list_of, state};
use super::packet::{Buffer, FIN, Packet, SYN, URG};
use super::{PASS, REFUSE, report};

/// The context of the `bpf_loop` callback. The offsets are kept in the socket's state, where the
/// verifier does not track their values from one iteration to the next.
#[repr(C)]
struct Reading<'a> {
    buffer: Buffer,
    state: &'a mut SocketState,
}

#[cgroup_skb(egress)]
fn name_check(context: SkBuffContext) -> i32 {
    let buffer = Buffer(context.skb.skb);
    let Some(socket) = buffer.socket() else {
        return PASS;
    };
    let Some(state) = state(socket).filter(|state| state.status == Status::CHECKING) else {
        return PASS;
    };
    let mut packet = Packet::zeroed();
    packet.read(buffer, TCP);
    if skips_bytes(state, &packet) {
        // A firewall before this hook has lost a segment. TCP sends both again, in order.
        return REFUSE;
    }
    if !read(buffer, state, &packet) {
        return refuse_connection(buffer, socket, state, &packet);
    }
    if state.status == Status::OPEN || state.name_checked != 0 {
        report::connection(state);
    }
    // If the name has just been revoked, `egress` ends the connection at the retransmission.
    (packet.payload_len == 0 || count_sent(state, packet.payload_len)).into()
}

/// Shows the parser a segment from the server, which may grant an upgrade or a tunnel.
#[inline(always)]
pub fn read_reply(buffer: Buffer, state: &mut SocketState, packet: &Packet) {
    let reply = &mut state.first_bytes.reply;
    if packet.flags & SYN != 0 {
        reply.start = packet.payload_sequence();
    }
    reply.read(packet.payload_sequence(), packet.payload_len, |offset| {
        let mut byte = 0_u8;
        buffer.load(packet.payload_at + offset, &mut byte);
        byte
    });
}

#[inline(always)]
fn has_input(packet: &Packet) -> bool {
    packet.payload_len > 0 || packet.flags & FIN != 0
}

/// Whether bytes that the parser has not seen come before this segment.
#[inline(always)]
fn skips_bytes(state: &SocketState, packet: &Packet) -> bool {
    has_input(packet) && (state.next_byte.wrapping_sub(packet.payload_sequence()) as i32) < 0
}

/// Parses the new bytes of a segment, and returns whether it may be sent.
#[inline(always)]
fn read(buffer: Buffer, state: &mut SocketState, packet: &Packet) -> bool {
    if !has_input(packet) {
        return true;
    }
    let first = packet.payload_sequence();
    let seen = state.next_byte.wrapping_sub(first);
    let closing = packet.flags & FIN != 0;
    // Refuse urgent data, because the server removes that byte and so reads a different stream.
    state.cursor.cause = Cause::UNKNOWN_PROTOCOL;
    if packet.flags & URG == 0 {
        if seen > packet.payload_len {
            return true;
        }
        state.next_byte = first.wrapping_add(packet.payload_len);
        state.first_bytes.reply.received = packet.acknowledged(buffer);
        state.cursor.at = packet.payload_at + seen;
        state.cursor.end = packet.payload_at + packet.payload_len;
        // Nothing of this packet has been copied yet.
        state.cursor.ahead_at = state.cursor.at.wrapping_sub(READ_AHEAD as u32);
        state.cursor.line_feeds = if closing { 2 } else { 0 };
        state.cursor.cause = Cause::NONE;
        let mut reading = Reading {
            buffer,
            state: &mut *state,
        };
        let callback: extern "C" fn(u64, &mut Reading) -> i64 = next_byte;
        // SAFETY: the callback has the signature that the helper calls, and `reading` outlives it.
        unsafe {
            bpf_loop(
                packet.payload_len + 2,
                callback as *mut c_void,
                (&raw mut reading).cast(),
                0,
            )
        };
    }
    if state.cursor.cause == Cause::NONE {
        return true;
    }
    report::name_denial(state.cursor.cause, state);
    state.status = Status::OPEN;
    is_audited(state)
}

#[inline(never)]
extern "C" fn next_byte(_: u64, reading: &mut Reading) -> i64 {
    const CONTINUE: i64 = 0;
    const STOP: i64 = 1;
    let state = &mut *reading.state;
    let cursor = &mut state.cursor;
    cursor.at += state.first_bytes.skip(cursor.end - cursor.at);
    let mut byte = b'\n';
    if cursor.at < cursor.end {
        if cursor.at.wrapping_sub(cursor.ahead_at) >= READ_AHEAD as u32 {
            cursor.ahead_at = cursor.at;
            reading
                .buffer
                .load_some(cursor.at, cursor.end - cursor.at, &mut cursor.ahead);
        }
        byte = cursor.ahead[cursor.at.wrapping_sub(cursor.ahead_at) as usize % READ_AHEAD];
        cursor.at += 1;
    } else if cursor.line_feeds > 0 && state.first_bytes.ends_at_close() {
        cursor.line_feeds -= 1;
    } else {
        return STOP;
    }
    match state.first_bytes.push(byte) {
        Step::More => return CONTINUE,
        Step::Name if is_name_allowed(state) => {
            state.first_bytes.forget_name();
            return CONTINUE;
        }
        Step::Name => state.cursor.cause = Cause::NAME_MISMATCH,
        Step::Refuse(cause) => state.cursor.cause = cause,
        Step::Pass => state.status = Status::OPEN,
    }
    STOP
}

/// Whether the name just read resolved to this address, and is listed for this port.
#[inline(always)]
fn is_name_allowed(state: &mut SocketState) -> bool {
    // A connection may outlive the pin that opened it. If a reload revokes it, `egress` ends it.
    if repeats_name(state) && state.name_checked != 0 {
        return true;
    }
    state.first_bytes.server.list = list_of(state);
    // Borrow the key: a copy would take over half of the 512-byte eBPF stack.
    let key = &state.first_bytes.server;
    // SAFETY: the value is copied before anything can remove it.
    let Some(allowed) = (unsafe { SERVER_NAMES.get(key) }).copied() else {
        return false;
    };
    let recorded = state.audited != 0 && state.peer.name == allowed.name;
    let listed =
        Kernel(list_of(state)).access(allowed.class, &state.peer.target) != Access::UNLISTED;
    if !listed && !is_audited(state) {
        return false;
    }
    if state.name_checked != 0 && state.peer.name != allowed.name {
        // From here on, it is recorded as a connection to the new name.
        report::connection(state);
        state.unreported = 1;
    }
    state.peer.name = allowed.name;
    state.name_checked = 1;
    add_peer(&state.peer);
    if !listed && !recorded {
        state.audited = 1;
        report::denial(
            Tag::DENIED_CONNECT,
            Cause::UNLISTED,
            &state.owner,
            &state.peer,
            0,
        );
    }
    true
}

/// Keeps the name just read as `checked_name`, and returns whether it was that already.
#[inline(always)]
fn repeats_name(state: &mut SocketState) -> bool {
    type Words = [u64; size_of::<NameBytes>() / 8];
    const { assert!(offset_of!(SocketState, checked_name) % 8 == 0) };
    const { assert!(offset_of!(SocketState, first_bytes.server.name) % 8 == 0) };
    // SAFETY: it is plain data of that size, and aligned for words.
    let name = unsafe { &*(&raw const state.first_bytes.server.name).cast::<Words>() };
    // SAFETY: likewise, and it is another field.
    let checked = unsafe { &mut *(&raw mut state.checked_name).cast::<Words>() };
    let mut difference = 0;
    for (checked, &word) in checked.iter_mut().zip(name) {
        // Or the compiler would put off comparing, and copy both names to the small stack.
        difference = black_box(difference | replace(checked, word) ^ word);
    }
    difference == 0
}
