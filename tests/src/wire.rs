//! Counting what reaches the far side, whether or not anything listens there.

use std::io::Read;
use std::net::{IpAddr, UdpSocket};

use etherparse::{IpNumber, LaxNetSlice, LaxSlicedPacket, TransportSlice};
use nix::sys::socket::{setsockopt, sockopt};
use socket2::{Domain, Protocol, Socket, Type};

use crate::{GATEWAY, HOST, HOST_V6, Lab, patience};

/// The lab sends a datagram to this port to learn that it has read all that came before.
const MARKER_PORT: u16 = 9;

/// An IP packet that the lab's machine put on the veth.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Packet {
    pub to: IpAddr,
    pub protocol: IpNumber,
    pub port: Option<u16>,
}

pub struct Wire {
    tap: Socket,
    marker: UdpSocket,
}

impl Lab {
    /// Starts to watch the far end of the veth.
    pub fn wire(&self) -> Wire {
        let every_protocol = Protocol::from(i32::from((libc::ETH_P_ALL as u16).to_be()));
        let tap = self
            .on_far_side(|| Socket::new(Domain::PACKET, Type::DGRAM, Some(every_protocol)))
            .expect("open a packet socket");
        setsockopt(&tap, sockopt::RcvBufForce, &(256 << 20)).expect("enlarge its buffer");
        tap.set_read_timeout(Some(patience()))
            .expect("bound its reads");
        let marker = UdpSocket::bind((HOST, 0)).expect("open the marker's socket");
        Wire { tap, marker }
    }
}

impl Wire {
    /// The packets since the last call, less IPv6's neighbour discovery.
    pub fn take(&self) -> Vec<Packet> {
        self.marker
            .send_to(&[], (GATEWAY, MARKER_PORT))
            .expect("send the marker");
        let mut packets = Vec::new();
        let mut buffer = [0; 256];
        loop {
            // An overflow would drop the marker too, so no loss goes unnoticed.
            let length = (&self.tap)
                .read(&mut buffer)
                .expect("read up to the marker");
            match outgoing(&buffer[..length]) {
                Some(packet) if (packet.to, packet.port) == (GATEWAY, Some(MARKER_PORT)) => {
                    return packets;
                }
                packet => packets.extend(packet),
            }
        }
    }

    /// How many of the packets since the last call were for `address`.
    pub fn take_count(&self, address: IpAddr) -> usize {
        self.take()
            .iter()
            .filter(|packet| packet.to == address)
            .count()
    }

    /// No packet at all has left since the last call.
    #[track_caller]
    pub fn assert_silent(&self) {
        let packets = self.take();
        let first = &packets[..packets.len().min(10)];
        assert!(
            packets.is_empty(),
            "{} packets left: {first:?}",
            packets.len()
        );
    }
}

fn outgoing(bytes: &[u8]) -> Option<Packet> {
    let packet = LaxSlicedPacket::from_ip(bytes).ok()?;
    let net = packet.net?;
    let (from, to): (IpAddr, IpAddr) = match &net {
        LaxNetSlice::Ipv4(ip) => (
            ip.header().source_addr().into(),
            ip.header().destination_addr().into(),
        ),
        LaxNetSlice::Ipv6(ip) => (
            ip.header().source_addr().into(),
            ip.header().destination_addr().into(),
        ),
        LaxNetSlice::Arp(_) => return None,
    };
    let port = match packet.transport {
        Some(TransportSlice::Tcp(tcp)) => Some(tcp.destination_port()),
        Some(TransportSlice::Udp(udp)) => Some(udp.destination_port()),
        Some(TransportSlice::Icmpv6(icmp))
            if icmp.type_u8() > etherparse::icmpv6::TYPE_ECHO_REPLY =>
        {
            return None;
        }
        _ => None,
    };
    let protocol = net.ip_payload_ref()?.ip_number;
    [HOST, HOST_V6]
        .contains(&from)
        .then_some(Packet { to, protocol, port })
}
