//! Says what a denial event of the kernel refused, and why. The event itself has no names.

use std::sync::Arc;

use fence_common::event::{Cause, Event, Tag};
use fence_core::firewall::{Firewall, List, Maps, peer_of};
use fence_core::net::Protocol;
use fence_core::reason::Reason;
use fence_core::receipt::{Actor, DeniedAttempt, Kind};

use super::peers::Peers;

/// `tail` is what follows the event in the ring buffer.
pub(super) fn decode(
    event: &Event,
    tail: &[u8],
    actor: Arc<Actor>,
    firewall: &Firewall<impl Maps>,
    list: &List,
    peers: &Peers,
) -> DeniedAttempt {
    let key = &event.about;
    let (address, protocol, port) = peer_of(key);
    let kind = match event.tag {
        Tag::DENIED_SOCKET => return socket(socket_type(event.detail, key.target.protocol), actor),
        Tag::DENIED_PACKET_SOCKET => return socket("packet socket".into(), actor),
        Tag::DENIED_INBOUND => Kind::Inbound,
        Tag::DENIED_NAME => Kind::ServerName,
        _ if protocol == Protocol::Tcp => Kind::Connect,
        _ => Kind::Send,
    };
    let mut denied;
    if kind == Kind::Inbound {
        denied = DeniedAttempt::new(kind, Reason::Inbound, actor);
    } else {
        denied = DeniedAttempt::new(kind, firewall.why_refused(list, key, event.cause), actor);
        denied.attempt.host = host(event, tail, list, peers);
    }
    denied.attempt.address = Some(address);
    denied.attempt.port = Some(port);
    denied.attempt.protocol = Some(protocol);
    denied
}

fn host(event: &Event, tail: &[u8], list: &List, peers: &Peers) -> Option<String> {
    match event.cause {
        // The tail holds the name that the client sent.
        Cause::NAME_MISMATCH => {
            let sent = tail.split(|&byte| byte == 0).next().unwrap_or_default();
            Some(String::from_utf8_lossy(sent).into())
        }
        // A reload has taken the name out of the firewall.
        Cause::REVOKED => peers.endpoint(&event.about)?.host.clone(),
        Cause::HOST_SERVICE => None,
        _ => list.name_of(&event.about).map(ToString::to_string),
    }
}

fn socket(socket_type: String, actor: Arc<Actor>) -> DeniedAttempt {
    let mut denied = DeniedAttempt::new(Kind::Socket, Reason::SocketType, actor);
    denied.attempt.detail = Some(socket_type);
    denied
}

fn socket_type(kind: u32, protocol: u16) -> String {
    match (kind as i32, i32::from(protocol)) {
        (libc::SOCK_RAW, _) => "raw socket".into(),
        (_, libc::IPPROTO_ICMP | libc::IPPROTO_ICMPV6) => "ping socket".into(),
        (_, libc::IPPROTO_UDPLITE) => "UDP-Lite socket".into(),
        (_, libc::IPPROTO_SCTP) => "SCTP socket".into(),
        _ => format!("socket of IP protocol {protocol}"),
    }
}
