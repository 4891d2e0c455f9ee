//! The server-name check: the TLS SNI or HTTP host must be a name that resolved to the connection's
//! address.

use core::ffi::c_void;

use aya_ebpf::helpers::bpf_loop;
use fence_common::event::{Cause, Tag};
use fence_common::first_bytes::Step;
use fence_common::socket::{SocketState, Status};
use fence_common::table::Access;
use fence_common::verdict::Tables;

use super::maps::{Kernel, TENANTS, add_peer, auditing};
use super::packet::{Buffer, FIN, Packet, SYN, URG};
use super::report;

/// The context of the `bpf_loop` callback. The offsets are kept in the socket's state, where the
/// verifier does not track their values from one iteration to the next.
#[repr(C)]
struct Reading<'a> {
    buffer: Buffer,
    state: &'a mut SocketState,
}

/// Parses the new bytes of a segment, and returns whether it may be sent.
#[inline(always)]
pub fn read(buffer: Buffer, state: &mut SocketState, packet: &Packet) -> bool {
    let first = packet
        .sequence
        .wrapping_add(u32::from(packet.flags & SYN != 0));
    let seen = state.next_byte.wrapping_sub(first);
    let closing = packet.flags & FIN != 0;
    if packet.payload_len == 0 && !closing {
        return true;
    }
    // Refuse urgent data, because the server removes that byte and so reads a different stream.
    // Refuse a gap in the sequence numbers too: TCP itself never leaves one.
    state.cursor.cause = Cause::UNKNOWN_PROTOCOL;
    if packet.flags & URG == 0 && (seen as i32) >= 0 {
        if seen > packet.payload_len {
            return true;
        }
        state.next_byte = first.wrapping_add(packet.payload_len);
        state.cursor.at = packet.payload_at + seen;
        state.cursor.end = packet.payload_at + packet.payload_len;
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
    auditing()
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
        reading.buffer.load(cursor.at, &mut byte);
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
    // Borrow the key: a copy would take over half of the 512-byte eBPF stack.
    let key = &state.first_bytes.tenant;
    // SAFETY: the value is copied before anything can remove it.
    let Some(tenant) = (unsafe { TENANTS.get(key) }).copied() else {
        return false;
    };
    let recorded = state.audited != 0 && state.peer.name == tenant.name;
    let listed = Kernel.access(tenant.class, &state.peer.target) != Access::UNLISTED;
    if !listed && !auditing() {
        return false;
    }
    state.peer.name = tenant.name;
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
