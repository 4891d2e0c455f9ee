//! Redirects port 53 to fence's resolver, whichever server was addressed.

use fence_common::address::{Address, Target};
use fence_common::socket::SocketState;
use fence_common::table::{FlowKey, PROXY_SLOT, STUB_PORTS};

use super::maps::{FLOWS, SERVERS, attached, auditing, control};
use super::packet::Packet;

pub const DNS_PORT: u16 = 53;

/// Rewrites `target`, a DNS server, to one of the resolver's ports, and remembers the server in the
/// socket's state. Returns false if the resolver does not listen in that address family.
#[inline(always)]
pub fn redirect(state: &mut SocketState, target: &mut Target) -> bool {
    let control = control();
    if control.stub_port == 0 || (control.stub_v6 == 0 && !target.address.is_v4()) {
        return false;
    }
    let slot = if target.is_tcp() {
        0
    } else {
        slot_for(state, target)
    } % STUB_PORTS;
    state.servers[slot] = target.address;
    target.address.make_localhost();
    target.port = control.stub_port + slot as u16;
    true
}

#[inline(never)]
fn slot_for(state: &mut SocketState, target: &Target) -> usize {
    for slot in 0..STUB_PORTS {
        if state.servers[slot] == target.address {
            return slot;
        }
    }
    state.servers_seen = state.servers_seen.wrapping_add(1);
    state.servers_seen as usize
}

/// Which of the resolver's ports `target` is, if any.
#[inline(always)]
pub fn slot_of(target: &Target) -> Option<usize> {
    let slot = usize::from(target.port.wrapping_sub(control().stub_port));
    (slot < STUB_PORTS && target.address.is_localhost()).then_some(slot)
}

/// Whether `target` is the TCP port of the proxy, or of one of the routes that follow it.
#[inline(always)]
pub fn is_proxy_or_route(target: &Target) -> bool {
    let offset = target
        .port
        .wrapping_sub(control().stub_port)
        .wrapping_sub(PROXY_SLOT);
    u32::from(offset) <= control().route_ports && target.address.is_localhost()
}

/// The server that the socket addressed by way of `slot`, if it has.
#[inline(always)]
pub fn server(state: &SocketState, slot: usize) -> Option<&Address> {
    // Older verifiers lose a bound that was checked on a copy of the register, so bound it anew.
    let server = &state.servers[core::hint::black_box(slot) % STUB_PORTS];
    (*server != Address::UNSPECIFIED).then_some(server)
}

/// Records that this query comes from the job, and from which process. The resolver answers only
/// recorded queries.
#[inline(always)]
pub fn record_flow(packet: &Packet, id: u16, state: &SocketState) {
    let key = FlowKey {
        client: packet.source,
        id: id.into(),
    };
    // An unrecorded query goes unanswered, and is counted as lost.
    let _ = FLOWS.insert(key, state.owner, 0);
    if attached()
        && auditing()
        && let Some(server) = slot_of(&packet.destination).and_then(|slot| server(state, slot))
    {
        let _ = SERVERS.insert(key, server, 0);
    }
}
