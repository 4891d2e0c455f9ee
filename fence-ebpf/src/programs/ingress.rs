//! Every packet that arrives for one of the job's sockets. No caller from the network gets through.

use aya_ebpf::macros::cgroup_skb;
use aya_ebpf::programs::SkBuffContext;
use bytemuck::Zeroable;
use fence_common::address::{TCP, Target, UDP};
use fence_common::event::{Cause, Tag};
use fence_common::socket::{SocketState, Standing};
use fence_common::table::{CallerKey, GrantKey, NameId};
use fence_common::verdict::{Verdict, judge};

use super::maps::{CALLERS, Kernel, add, attached, auditing, grant, state};
use super::packet::{Buffer, Packet};
use super::{PASS, REFUSE, report, resolver};

#[cgroup_skb(ingress)]
fn ingress(context: SkBuffContext) -> i32 {
    let buffer = Buffer(context.skb.skb);
    let welcome = attached() || buffer.came_by_loopback();
    let Some(socket) = buffer.socket() else {
        return welcome.into();
    };
    let protocol = socket.protocol;
    let mut packet = Packet::zeroed();
    packet.read(buffer, protocol as u8);
    let state = state(socket);
    if protocol == u32::from(UDP) {
        return datagram(buffer, state, &packet, welcome);
    }
    let Some(state) = state.filter(|_| protocol == u32::from(TCP)) else {
        return welcome.into();
    };
    // A socket that once connected may be listening by now.
    if packet.opens_connection() && !welcome {
        let target = Target {
            port: packet.destination.port,
            ..packet.source
        };
        let about = GrantKey {
            target,
            name: NameId::NONE,
        };
        report::denial(Tag::DENIED_INBOUND, Cause::NONE, &state.owner, &about, 0);
        return REFUSE;
    }
    match state.standing {
        Standing::OPEN | Standing::CHECKING if packet.source.same_as(&state.peer.target) => {
            if packet.payload_len > 0 {
                report::connection(state);
            }
            account(state, packet.payload_len).into()
        }
        _ => welcome.into(),
    }
}

/// Counts bytes from the socket's peer, unless a reload has taken that peer off the list.
#[inline(always)]
fn account(state: &SocketState, bytes: u32) -> bool {
    let Some(grant) = grant(&state.peer) else {
        return true;
    };
    if u64::from(state.generation) < grant.valid_from {
        return false;
    }
    if bytes > 0 {
        add(&mut grant.received, bytes.into());
        report::traffic();
    }
    true
}

#[inline(always)]
fn datagram(
    buffer: Buffer,
    state: Option<&mut SocketState>,
    packet: &Packet,
    welcome: bool,
) -> i32 {
    if let Some(state) = &state
        && state.standing == Standing::OPEN
        && packet.source.same_as(&state.peer.target)
    {
        return account(state, packet.payload_len).into();
    }
    if buffer.came_by_loopback() && resolver::slot_of(&packet.source).is_some() {
        return PASS;
    }
    // A reply from somewhere that the job may send to, or has under an audit.
    let (verdict, name) = judge(&Kernel, &packet.source);
    let grant = grant(&GrantKey {
        target: packet.source,
        name,
    });
    if verdict == Verdict::Open || auditing() && grant.is_some() {
        if let Some(grant) = grant {
            add(&mut grant.received, packet.payload_len.into());
        }
        return PASS;
    }
    // A caller. One that is not recorded cannot be answered, and a removed host is none.
    if welcome && grant.is_none() {
        let caller = CallerKey {
            cookie: buffer.cookie(),
            peer: packet.source,
            zero: 0,
        };
        let _ = CALLERS.insert(caller, 0, 0);
    }
    welcome.into()
}
