//! The server-name check: a connection may ask only for a name that resolved to its address.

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

/// Offsets live in the socket's state, where the verifier does not follow their values from one
/// turn of the loop to the next.
#[repr(C)]
struct Reading<'a> {
    buffer: Buffer,
    state: &'a mut SocketState,
}

/// Reads the new bytes of a segment, and says whether it may go.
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
    // The server takes an urgent byte out of the stream, and so reads other bytes than these.
    // TCP itself never leaves a gap.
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
    const GO_ON: i64 = 0;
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
        Step::More => return GO_ON,
        Step::Name if is_tenant(state) => {
            state.first_bytes.forget_name();
            return GO_ON;
        }
        Step::Name => state.cursor.cause = Cause::NAME_MISMATCH,
        Step::Refuse(cause) => state.cursor.cause = cause,
        Step::Pass => state.status = Status::OPEN,
    }
    STOP
}

/// Whether the name just read resolved to this address, and is listed for this port.
#[inline(always)]
fn is_tenant(state: &mut SocketState) -> bool {
    // By reference, since the key is over half of the stack.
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
