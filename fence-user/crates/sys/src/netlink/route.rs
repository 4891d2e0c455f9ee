//! The route to `127.0.0.1`.

use std::net::Ipv4Addr;

use super::{attribute, field, request};

const LOOPBACK: u32 = 1;
/// `struct rtmsg`.
const ROUTE_HEADER: usize = 12;
const RTA_IP_PROTO: u16 = 27;

/// The interface that carries `127.0.0.1`, unless that is loopback. WSL2's mirrored networking sends
/// it through Windows, by routing rules for TCP and UDP.
pub fn localhost_interface() -> Option<u32> {
    let mut header = [0; ROUTE_HEADER];
    header[0] = libc::AF_INET as u8;
    // The length of the destination's prefix.
    header[1] = 32;
    // Each attribute is its length and its kind, then its value.
    let body = [
        &header[..],
        bytemuck::bytes_of(&[8, libc::RTA_DST]),
        &Ipv4Addr::LOCALHOST.octets(),
        bytemuck::bytes_of(&[5, RTA_IP_PROTO]),
        &[libc::IPPROTO_UDP as u8, 0, 0, 0],
    ];
    let routes = request(None, libc::RTM_GETROUTE, 0, &body.concat()).ok()?;
    let interface = attribute(routes.first()?.get(ROUTE_HEADER..)?, libc::RTA_OIF)?;
    field(interface, 0).filter(|&index| index != LOOPBACK)
}
