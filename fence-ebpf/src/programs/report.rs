//! Events for the supervisor.

use aya_ebpf::bindings::{BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP};
use fence_common::event::{Cause, Event, Tag, WAKE_INTERVAL};
use fence_common::socket::SocketState;
use fence_common::table::{NameBytes, PeerKey, ProcessStamp};

use super::maps::{DENIALS, EVENTS, RING_SIZES, add, add_peer, coarse_now, counters};

pub const WAKE: u64 = BPF_RB_FORCE_WAKEUP as u64;
const NO_WAKE: u64 = BPF_RB_NO_WAKEUP as u64;

/// An event followed by its payload.
#[repr(C)]
pub struct Record<T> {
    pub event: Event,
    pub tail: T,
}

#[inline(always)]
fn backlog() -> u64 {
    EVENTS.query(BPF_RB_AVAIL_DATA.into())
}

#[inline(always)]
fn denial_backlog() -> u64 {
    DENIALS.query(BPF_RB_AVAIL_DATA.into())
}

/// The flag for an event that need not be read until the ring starts to fill.
#[inline(always)]
pub fn wake_if_filling() -> u64 {
    if backlog() > u64::from(RING_SIZES.details / 16) {
        WAKE
    } else {
        NO_WAKE
    }
}

/// Whether `WAKE_INTERVAL` has passed since the last wake-up, so that the supervisor may be asleep
/// with no timer set.
#[inline(always)]
fn wake_is_due() -> bool {
    let counters = counters();
    let time = coarse_now();
    let due = time.wrapping_sub(counters.last_wake) > WAKE_INTERVAL;
    if due {
        counters.last_wake = time;
    }
    due
}

#[inline(always)]
pub fn lose_detail() {
    add(&mut counters().details_lost, 1);
}

#[inline(always)]
fn lose_denial() {
    add(&mut counters().denials_lost, 1);
}

#[inline(always)]
fn event(tag: Tag, cause: Cause, who: &ProcessStamp, about: &PeerKey) -> Event {
    Event {
        who: *who,
        about: *about,
        tag,
        cause,
        detail: 0,
    }
}

#[inline(never)]
pub fn denial(tag: Tag, cause: Cause, who: &ProcessStamp, about: &PeerKey, detail: u32) {
    denial_inline(&Event {
        detail,
        ..event(tag, cause, who, about)
    });
}

/// For the programs that are loaded without aya, which cannot call functions.
#[inline(always)]
pub fn denial_inline(event: &Event) {
    let backlog = denial_backlog();
    // With this much waiting the supervisor has been woken already, and reads until none is left.
    let flags = if backlog > u64::from(RING_SIZES.denials / 8) {
        NO_WAKE
    } else {
        WAKE
    };
    // The rest of the ring is for refused names. Each costs the job a whole connection, so a flood
    // of cheaper denials should not crowd them out.
    let has_room = backlog < u64::from(RING_SIZES.denials / 4 * 3);
    if !has_room || DENIALS.output::<Event>(event, flags).is_err() {
        lose_denial();
    }
}

#[inline(always)]
pub fn name_denial(cause: Cause, state: &SocketState) {
    if let Some(mut entry) = DENIALS.reserve::<Record<NameBytes>>(0) {
        let record = entry.as_mut_ptr();
        // SAFETY: the ring reserved this much, and both fields are written before it is read.
        unsafe {
            (*record).event = event(Tag::DENIED_NAME, cause, &state.owner, &state.peer);
            (*record).tail = state.first_bytes.server.name;
        }
        entry.submit(WAKE);
    } else {
        lose_denial();
    }
}

/// Reports an event that is not a denial of the job's. It can wait, and losing it cannot fail the run.
///
/// The caller must call `add_peer`: called from here, it would overflow egress's stack on Linux 6.1.
#[inline(never)]
pub fn detail(tag: Tag, who: &ProcessStamp, about: &PeerKey) {
    let flags = if wake_is_due() {
        WAKE
    } else {
        wake_if_filling()
    };
    if EVENTS
        .output::<Event>(&event(tag, Cause::NONE, who, about), flags)
        .is_err()
    {
        lose_detail();
    }
}

/// Reports a TCP connection once: when its name is settled, or else when it closes.
#[inline(always)]
pub fn connection(state: &mut SocketState) {
    if state.unreported != 0 {
        state.unreported = 0;
        add_peer(&state.peer);
        detail(Tag::ALLOWED, &state.owner, &state.peer);
    }
}

/// Reports what is left to say of a TCP socket's connection, before it closes or connects again.
#[inline(never)]
pub fn end_of_connection(state: &mut SocketState) {
    connection(state);
    if state.awaits_answer != 0 {
        state.awaits_answer = 0;
        detail(Tag::UNANSWERED, &state.owner, &state.peer);
    }
}

/// Has the supervisor read the byte counts soon.
#[inline(always)]
pub fn traffic() {
    if wake_is_due() {
        let event = Event {
            tag: Tag::TRAFFIC,
            ..bytemuck::Zeroable::zeroed()
        };
        // A full ring means that the supervisor has work waiting anyway.
        let _ = EVENTS.output::<Event>(&event, WAKE);
    }
}

/// Reports a closed socket for `--verbose`, unless the ring is filling up.
#[inline(always)]
pub fn closed(state: &SocketState) {
    let event = Event {
        detail: bytemuck::cast::<_, u8>(state.status).into(),
        ..event(Tag::CLOSED, Cause::NONE, &state.owner, &state.peer)
    };
    if backlog() < u64::from(RING_SIZES.details / 8) {
        let _ = EVENTS.output::<Event>(&event, WAKE);
    }
}
