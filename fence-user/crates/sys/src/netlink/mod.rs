//! Netlink requests about sockets and routes.

pub mod route;
pub mod sockets;

use std::io;

use rustix::net::{self, AddressFamily, Protocol, RecvFlags, SendFlags, SocketFlags, SocketType};

/// `struct nlmsghdr`.
const HEADER: usize = 16;
/// `struct nlattr`.
const ATTRIBUTE_HEADER: usize = 4;
/// The most that the kernel puts in one datagram of a dump.
const MAX_DATAGRAM: usize = 32 * 1024;

/// Sends one request, and returns the body of each reply. `protocol` is `None` for routing.
fn request(
    protocol: Option<Protocol>,
    kind: u16,
    flags: i32,
    body: &[u8],
) -> io::Result<Vec<Vec<u8>>> {
    let flags = (libc::NLM_F_REQUEST | libc::NLM_F_ACK | flags) as u16;
    let length = (HEADER + body.len()) as u32;
    let message = [
        &length.to_ne_bytes()[..],
        &kind.to_ne_bytes(),
        &flags.to_ne_bytes(),
        &[0; 8],
        body,
    ];
    let socket = net::socket_with(
        AddressFamily::NETLINK,
        SocketType::RAW,
        SocketFlags::CLOEXEC,
        protocol,
    )?;
    net::send(&socket, &message.concat(), SendFlags::empty())?;
    let mut replies = Vec::new();
    let mut buffer = vec![0; MAX_DATAGRAM];
    loop {
        // No need to block: the kernel queues its reply before `send` or the previous `recv`
        // returns.
        let (length, _) = net::recv(&socket, &mut buffer[..], RecvFlags::DONTWAIT)?;
        let mut rest = &buffer[..length];
        while let Some(length) = field::<u32>(rest, 0) {
            let body = rest.get(HEADER..length as usize);
            let body = body.ok_or(io::ErrorKind::InvalidData)?;
            if let Some(libc::NLMSG_ERROR | libc::NLMSG_DONE) = field::<u16>(rest, 4).map(i32::from)
            {
                return match field::<i32>(body, 0) {
                    Some(error @ ..0) => Err(io::Error::from_raw_os_error(-error)),
                    _ => Ok(replies),
                };
            }
            replies.push(body.to_vec());
            rest = after(rest, length as usize);
        }
    }
}

/// The value of the attribute `kind` in a list of attributes.
fn attribute(mut list: &[u8], kind: u16) -> Option<&[u8]> {
    loop {
        let length = usize::from(field::<u16>(list, 0)?);
        let value = list.get(ATTRIBUTE_HEADER..length)?;
        if field(list, 2) == Some(kind) {
            return Some(value);
        }
        list = after(list, length);
    }
}

/// What follows a message or an attribute of `length` bytes, and its padding.
fn after(bytes: &[u8], length: usize) -> &[u8] {
    bytes.get(length.next_multiple_of(4)..).unwrap_or_default()
}

fn field<T: bytemuck::Pod>(bytes: &[u8], at: usize) -> Option<T> {
    let bytes = bytes.get(at..at + size_of::<T>())?;
    Some(bytemuck::pod_read_unaligned(bytes))
}
