//! This host's own addresses.

use std::net::IpAddr;

use fence_common::engines::EngineFacts;
use fence_core::decision::loopback_networks;
use ipnet::IpNet;
use nix::net::if_::InterfaceFlags;
use rustix::net::netlink::SocketAddrNetlink;
use rustix::net::{AddressFamily, SocketFlags, SocketType, bind, socket_with};

use super::readiness::Readiness;

/// A task that calls `follow` once, and again whenever this host gains or loses an address.
pub fn watch_addresses(follow: impl Fn()) -> std::io::Result<impl Future<Output = ()>> {
    watch(libc::RTMGRP_IPV4_IFADDR | libc::RTMGRP_IPV6_IFADDR, follow)
}

/// The same, whenever a network interface comes, goes or changes.
pub fn watch_links(follow: impl Fn()) -> std::io::Result<impl Future<Output = ()>> {
    watch(libc::RTMGRP_LINK, follow)
}

fn watch(groups: i32, follow: impl Fn()) -> std::io::Result<impl Future<Output = ()>> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = socket_with(AddressFamily::NETLINK, SocketType::RAW, flags, None)?;
    bind(&socket, &SocketAddrNetlink::new(0, groups as u32))?;
    let watch = Readiness::new(&socket)?;
    Ok(async move {
        loop {
            follow();
            // Ignore errors: a netlink overrun also means that something changed.
            let _ = watch
                .read(|| Ok(rustix::io::read(&socket, &mut [0; 1])?))
                .await;
        }
    })
}

/// Loopback and this host's addresses. An IPv4 address on the loopback interface makes its whole
/// network local.
pub fn own_networks() -> nix::Result<Vec<IpNet>> {
    let mut own = Vec::from(loopback_networks());
    for interface in nix::ifaddrs::getifaddrs()? {
        let Some(address) = interface.address.as_ref().and_then(ip) else {
            continue;
        };
        let is_all_local =
            address.is_ipv4() && interface.flags.contains(InterfaceFlags::IFF_LOOPBACK);
        let mask = interface
            .netmask
            .as_ref()
            .and_then(ip)
            .filter(|_| is_all_local);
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

/// The subnets of the bridges that container engines have made.
pub fn container_bridges() -> nix::Result<Vec<IpNet>> {
    let subnet = |interface: nix::ifaddrs::InterfaceAddress| {
        let address = ip(&interface.address?)?;
        let mask = ip(&interface.netmask?)?;
        // Every interface has the same link-local subnet.
        let is_link_local = matches!(address, IpAddr::V6(v6) if v6.is_unicast_link_local());
        let subnet = IpNet::with_netmask(address, mask).ok()?.trunc();
        (is_container_bridge(&interface.interface_name) && !is_link_local).then_some(subnet)
    };
    Ok(nix::ifaddrs::getifaddrs()?.filter_map(subnet).collect())
}

fn is_container_bridge(name: &str) -> bool {
    let is_number = |rest: &str| rest.parse::<u16>().is_ok();
    let is_id = |rest: &str| rest.len() == 12 && rest.bytes().all(|byte| byte.is_ascii_hexdigit());
    let after = |prefixes: &'static [&str]| prefixes.iter().filter_map(|it| name.strip_prefix(it));
    EngineFacts::all().any(|engine| {
        after(engine.numbered_bridges).any(is_number) || after(engine.bridges_by_id).any(is_id)
    })
}

fn ip(address: &nix::sys::socket::SockaddrStorage) -> Option<IpAddr> {
    let v4 = address.as_sockaddr_in().map(|v4| IpAddr::V4(v4.ip()));
    v4.or_else(|| address.as_sockaddr_in6().map(|v6| v6.ip().into()))
}

#[cfg(test)]
mod tests {
    use super::is_container_bridge;

    #[test]
    fn a_bridge_to_the_local_network_is_no_container_bridge() {
        assert!(
            ["docker0", "podman12", "br-0123456789ab"]
                .into_iter()
                .all(is_container_bridge)
        );
        assert!(
            !["br0", "br-lan", "dockerx", "virbr0"]
                .into_iter()
                .any(is_container_bridge)
        );
    }
}
