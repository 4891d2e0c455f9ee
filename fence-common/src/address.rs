//! One address type for IPv4, IPv6 and mapped addresses.

use core::net::{IpAddr, Ipv6Addr};

use bytemuck::{Pod, Zeroable};

/// `IPPROTO_TCP`.
pub const TCP: u8 = 6;
/// `IPPROTO_UDP`.
pub const UDP: u8 = 17;

/// The third word of a mapped IPv4 address.
const MAPPED: u32 = 0xffff_u32.to_be();

/// An IPv6 address in network byte order. IPv4 is held in its mapped form.
///
/// It is two halves and not four words, since the verifier's time goes by instructions. Every machine
/// that fence runs on is little-endian.
#[repr(C)]
#[derive(Clone, Copy, Debug, Eq, Pod, Zeroable)]
pub struct Address([u64; 2]);

const _: () = assert!(cfg!(target_endian = "little"));

impl Address {
    pub const UNSPECIFIED: Self = Self([0; 2]);
    pub const LOOPBACK_V4: Self = Self::v4(0x7f00_0001_u32.to_be());
    const LOOPBACK_V6: Self = Self::v6([0, 0, 0, 1_u32.to_be()]);

    /// From an IPv4 address in network byte order.
    #[inline(always)]
    pub const fn v4(address: u32) -> Self {
        Self::v6([0, 0, MAPPED, address])
    }

    /// From four words in network byte order.
    #[inline(always)]
    pub const fn v6([a, b, c, d]: [u32; 4]) -> Self {
        Self([a as u64 | (b as u64) << 32, c as u64 | (d as u64) << 32])
    }

    /// The four words, in network byte order. The last is an IPv4 address.
    #[inline(always)]
    pub const fn words(&self) -> [u32; 4] {
        let [high, low] = self.0;
        [
            high as u32,
            (high >> 32) as u32,
            low as u32,
            (low >> 32) as u32,
        ]
    }

    #[inline(always)]
    pub const fn is_v4(&self) -> bool {
        self.0[0] == 0 && self.words()[2] == MAPPED
    }

    #[inline(always)]
    pub fn is_unspecified(&self) -> bool {
        *self == Self::UNSPECIFIED || *self == Self::v4(0)
    }

    #[inline(always)]
    pub fn is_loopback(&self) -> bool {
        self.is_v4() && self.words()[3].to_ne_bytes()[0] == 127 || *self == Self::LOOPBACK_V6
    }

    /// Whether no router forwards a packet to this address: it is an IPv6 link-local address, a
    /// multicast group of the link, or the IPv4 broadcast address.
    #[inline(always)]
    pub const fn is_link_scoped(&self) -> bool {
        if self.is_v4() {
            let address = u32::from_be(self.words()[3]);
            address == u32::MAX || address >> 8 == 0x00e0_0000
        } else {
            let prefix = u32::from_be(self.words()[0]) >> 16;
            prefix == 0xff02 || prefix >> 6 == 0xfe80 >> 6
        }
    }

    /// Whether this is `127.0.0.1` or `::1`.
    #[inline(always)]
    pub fn is_localhost(&self) -> bool {
        *self == Self::LOOPBACK_V4 || *self == Self::LOOPBACK_V6
    }

    /// Turns this into `127.0.0.1` or `::1`, keeping its family.
    #[inline(always)]
    pub const fn make_localhost(&mut self) {
        *self = if self.is_v4() {
            Self::LOOPBACK_V4
        } else {
            Self::LOOPBACK_V6
        };
    }
}

// The derived comparison is a byte loop, which is slow to verify.
impl PartialEq for Address {
    #[inline(always)]
    fn eq(&self, other: &Self) -> bool {
        self.0[0] == other.0[0] && self.0[1] == other.0[1]
    }
}

impl From<IpAddr> for Address {
    fn from(address: IpAddr) -> Self {
        let v6 = match address {
            IpAddr::V4(v4) => v4.to_ipv6_mapped(),
            IpAddr::V6(v6) => v6,
        };
        Self(bytemuck::cast(v6.octets()))
    }
}

impl From<Address> for IpAddr {
    fn from(address: Address) -> Self {
        Ipv6Addr::from(bytemuck::cast::<_, [u8; 16]>(address.0)).to_canonical()
    }
}

/// One end of a flow.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Target {
    pub address: Address,
    /// In host byte order.
    pub port: u16,
    /// [`TCP`] or [`UDP`]; for a refused socket, the protocol asked for.
    pub protocol: u16,
    pub zero: u32,
}

impl Target {
    #[inline(always)]
    pub const fn new(address: Address, port: u16, protocol: u8) -> Self {
        Self {
            address,
            port,
            protocol: protocol as u16,
            zero: 0,
        }
    }

    #[inline(always)]
    pub const fn is_tcp(&self) -> bool {
        self.protocol == TCP as u16
    }

    #[inline(always)]
    pub fn same_as(&self, other: &Self) -> bool {
        self.port == other.port && self.address == other.address
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn address(text: &str) -> Address {
        text.parse::<IpAddr>().unwrap().into()
    }

    #[test]
    fn ipv4_and_its_mapped_form_are_one_key() {
        assert_eq!(address("192.0.2.1"), address("::ffff:192.0.2.1"));
        assert_ne!(address("192.0.2.1"), address("::192.0.2.1"));
        assert_eq!(
            IpAddr::from(address("::ffff:192.0.2.1")).to_string(),
            "192.0.2.1"
        );
    }

    #[test]
    fn only_addresses_that_no_router_forwards_are_link_scoped() {
        for inside in ["255.255.255.255", "224.0.0.251", "fe80::1", "ff02::2"] {
            assert!(address(inside).is_link_scoped(), "{inside}");
        }
        for outside in ["169.254.0.1", "224.0.1.1", "fec0::1", "ff05::2", "::1"] {
            assert!(!address(outside).is_link_scoped(), "{outside}");
        }
    }

    #[test]
    fn the_unspecified_address_of_each_family_has_its_own_loopback() {
        for (any, loopback) in [("0.0.0.0", "127.0.0.1"), ("::", "::1")] {
            assert!(address(any).is_unspecified());
            assert!(!address(loopback).is_unspecified());
            let mut made = address(any);
            made.make_localhost();
            assert!(made == address(loopback) && made.is_localhost() && made.is_loopback());
        }
    }
}
