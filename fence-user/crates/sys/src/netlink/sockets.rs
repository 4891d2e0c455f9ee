//! The sockets of this network namespace. Needs the kernel's `tcp_diag`, `udp_diag` and `unix_diag`.

use std::io;
use std::net::{IpAddr, SocketAddr};

use fence_common::address::{Address, TCP, Target};
use fence_common::event::ResetRequest;
use rustix::net::netlink::SOCK_DIAG;

use super::{attribute, field, request};
use crate::ip_socket::Transport;

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const SOCK_DESTROY: u16 = 21;
const TIME_WAIT: u32 = 6;
const INET_DIAG_CGROUP_ID: u16 = 21;
/// `struct inet_diag_sockid`, `struct inet_diag_msg` and `struct unix_diag_msg`.
const SOCKET_ID: usize = 48;
const IP_REPLY: usize = 72;
const UNIX_REPLY: usize = 16;

pub struct IpSocket {
    pub local: SocketAddr,
    /// Its port is zero unless the socket is connected.
    pub peer: SocketAddr,
    pub inode: u64,
    /// The id of the cgroup that made it, which is the inode of that cgroup's directory.
    pub cgroup: Option<u64>,
}

/// The sockets of `protocol`: all of them, or those bound to `port`.
pub fn list(protocol: Transport, port: Option<u16>) -> io::Result<Vec<IpSocket>> {
    let mut id = [0; SOCKET_ID];
    id[..2].copy_from_slice(&port.unwrap_or(0).to_be_bytes());
    let mut sockets = Vec::new();
    for family in [libc::AF_INET, libc::AF_INET6] {
        let states: u32 = !(1 << TIME_WAIT);
        let head = [family as u8, protocol as u8, 0, 0];
        let body = [&head[..], &states.to_ne_bytes(), &id].concat();
        let replies = request(
            Some(SOCK_DIAG),
            SOCK_DIAG_BY_FAMILY,
            libc::NLM_F_DUMP,
            &body,
        )?;
        sockets.extend(replies.iter().filter_map(|reply| IpSocket::parse(reply)));
    }
    Ok(sockets)
}

impl IpSocket {
    fn parse(reply: &[u8]) -> Option<Self> {
        let end = |port_at, address_at| {
            let address = match i32::from(*reply.first()?) {
                libc::AF_INET => Address::v4(field(reply, address_at)?),
                _ => field(reply, address_at)?,
            };
            let port = u16::from_be(field(reply, port_at)?);
            Some(SocketAddr::new(IpAddr::from(address), port))
        };
        let cgroup = attribute(reply.get(IP_REPLY..)?, INET_DIAG_CGROUP_ID);
        Some(Self {
            local: end(4, 8)?,
            peer: end(6, 24)?,
            inode: field::<u32>(reply, 68)?.into(),
            cgroup: cgroup.and_then(|id| field(id, 0)),
        })
    }
}

/// Resets one TCP connection, identified by its addresses and socket cookie. Needs root.
pub fn destroy(reset: &ResetRequest) -> io::Result<()> {
    let is_v4 = reset.destination.address.is_v4();
    let address = |end: &Target| {
        if is_v4 {
            [end.address.words()[3], 0, 0, 0]
        } else {
            end.address.words()
        }
    };
    let family = if is_v4 { libc::AF_INET } else { libc::AF_INET6 };
    // `struct inet_diag_req_v2`.
    let body = [
        &[family as u8, TCP, 0, 0][..],
        &u32::MAX.to_ne_bytes(),
        &reset.source.port.to_be_bytes(),
        &reset.destination.port.to_be_bytes(),
        bytemuck::bytes_of(&[address(&reset.source), address(&reset.destination)]),
        bytemuck::bytes_of(&[
            reset.bound_interface,
            reset.cookie as u32,
            (reset.cookie >> 32) as u32,
        ]),
    ]
    .concat();
    request(Some(SOCK_DIAG), SOCK_DESTROY, 0, &body).map(drop)
}

/// The paths to which Unix sockets were bound, for socket files with this inode number. A file may
/// have been moved since.
pub fn unix_names(inode: u64) -> io::Result<Vec<Vec<u8>>> {
    const NAME: u16 = 0;
    const FILE: u16 = 1;
    // `struct unix_diag_req`: the family, every state, any socket, and what to show.
    let words = [u32::MAX, 0, 1 << NAME | 1 << FILE, 0, 0];
    let body = [&[libc::AF_UNIX as u8, 0, 0, 0], bytemuck::bytes_of(&words)].concat();
    let name = |reply: &Vec<u8>| {
        let attributes = reply.get(UNIX_REPLY..)?;
        let name = attribute(attributes, NAME)?
            .split(|&byte| byte == 0)
            .next()?;
        (field(attribute(attributes, FILE)?, 0) == Some(inode as u32)).then(|| name.to_vec())
    };
    let replies = request(
        Some(SOCK_DIAG),
        SOCK_DIAG_BY_FAMILY,
        libc::NLM_F_DUMP,
        &body,
    )?;
    Ok(replies.iter().filter_map(name).collect())
}
