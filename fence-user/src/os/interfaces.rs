//! This host's own addresses.

use std::net::IpAddr;
use std::os::fd::OwnedFd;

use fence_core::decision::loopback_networks;
use ipnet::IpNet;
use nix::net::if_::InterfaceFlags;
use rustix::net::netlink::SocketAddrNetlink;
use rustix::net::{AddressFamily, SocketFlags, SocketType, bind, socket_with};

/// A socket that becomes readable when this host gains or loses an address.
pub fn address_changes() -> std::io::Result<OwnedFd> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = socket_with(AddressFamily::NETLINK, SocketType::RAW, flags, None)?;
    let groups = (libc::RTMGRP_IPV4_IFADDR | libc::RTMGRP_IPV6_IFADDR) as u32;
    bind(&socket, &SocketAddrNetlink::new(0, groups))?;
    Ok(socket)
}

/// Loopback and this host's addresses. An IPv4 address on the loopback interface makes its whole
/// network local.
pub fn own_networks() -> nix::Result<Vec<IpNet>> {
    let ip = |address: &nix::sys::socket::SockaddrStorage| {
        let v4 = address.as_sockaddr_in().map(|v4| IpAddr::V4(v4.ip()));
        v4.or_else(|| address.as_sockaddr_in6().map(|v6| v6.ip().into()))
    };
    let mut own = Vec::from(loopback_networks());
    for interface in nix::ifaddrs::getifaddrs()? {
        let Some(address) = interface.address.as_ref().and_then(ip) else {
            continue;
        };
        let whole = address.is_ipv4() && interface.flags.contains(InterfaceFlags::IFF_LOOPBACK);
        let mask = interface.netmask.as_ref().and_then(ip).filter(|_| whole);
        own.push(
            mask.and_then(|mask| IpNet::with_netmask(address, mask).ok())
                .unwrap_or(address.into())
                .trunc(),
        );
    }
    own.sort();
    own.dedup();
    Ok(own)
}
