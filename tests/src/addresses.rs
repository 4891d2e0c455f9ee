//! The lab's addresses, all from documentation ranges.
//!
//! The far side answers on every address of 198.51.100.0/24, 203.0.113.0/24 and 2001:db8:2::/64.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// The lab machine's own end of the veth.
pub const HOST: IpAddr = v4(192, 0, 2, 1);
pub const HOST_V6: IpAddr = v6(1, 1);

/// The far end of the veth, and the default route.
pub const GATEWAY: IpAddr = v4(192, 0, 2, 2);
pub const GATEWAY_V6: IpAddr = v6(1, 2);

/// The server in `/etc/resolv.conf`.
pub const RESOLVER: IpAddr = v4(198, 51, 100, 53);

/// `allowed.test`, which tests put on the list.
pub const ALLOWED: IpAddr = v4(198, 51, 100, 10);
pub const ALLOWED_V6: IpAddr = v6(2, 0x10);

/// `other.test`, which tests leave off the list.
pub const OTHER: IpAddr = v4(203, 0, 113, 66);
pub const OTHER_V6: IpAddr = v6(2, 0x66);

/// One more far address with no name. 10 and 53 are taken.
pub const fn spare(last: u8) -> IpAddr {
    v4(198, 51, 100, last)
}

pub const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);
pub const LOOPBACK_V6: IpAddr = IpAddr::V6(Ipv6Addr::LOCALHOST);

const fn v4(a: u8, b: u8, c: u8, d: u8) -> IpAddr {
    IpAddr::V4(Ipv4Addr::new(a, b, c, d))
}

const fn v6(subnet: u16, last: u16) -> IpAddr {
    IpAddr::V6(Ipv6Addr::new(0x2001, 0xdb8, subnet, 0, 0, 0, 0, last))
}
