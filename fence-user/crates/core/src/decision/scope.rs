//! Whether an address that a name resolved to may be pinned.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::{IpNet, Ipv4Net, Ipv6Net};

/// Cloud metadata services outside the link-local ranges.
const METADATA_V4: [Ipv4Addr; 3] = [
    Ipv4Addr::new(100, 100, 100, 200),
    Ipv4Addr::new(168, 63, 129, 16),
    Ipv4Addr::new(192, 0, 0, 192),
];
const METADATA_V6: [Ipv6Net; 6] = [
    net([0xfd00, 0xec2, 0, 0, 0, 0, 0, 0], 32),
    net([0xfd20, 0xce, 0, 0, 0, 0, 0, 0x254], 128),
    net([0xfd00, 0xc1, 0, 0, 0, 0, 0xa9fe, 0xa9fe], 128),
    net([0xfd00, 0x42, 0, 0, 0, 0, 0, 0x42], 128),
    net([0xfd00, 0xa9fe, 0xa9fe, 0, 0, 0, 0, 1], 128),
    net([0xfd00, 0x100, 0, 0, 0, 0, 0x100, 0x200], 128),
];
/// Prefixes whose last 32 bits are an IPv4 address: compatible, translated, and the two of NAT64.
const ENDS_IN_V4: [Ipv6Net; 4] = [
    net([0; 8], 96),
    net([0, 0, 0, 0, 0xffff, 0, 0, 0], 96),
    net([0x64, 0xff9b, 0, 0, 0, 0, 0, 0], 96),
    net([0x64, 0xff9b, 1, 0, 0, 0, 0, 0], 48),
];
const SIX_TO_FOUR: u16 = 0x2002;
const CARRIER_NAT: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(100, 64, 0, 0), 10);
const SITE_LOCAL: Ipv6Net = net([0xfec0, 0, 0, 0, 0, 0, 0, 0], 10);

const fn net(s: [u16; 8], prefix: u8) -> Ipv6Net {
    Ipv6Net::new_assert(
        Ipv6Addr::new(s[0], s[1], s[2], s[3], s[4], s[5], s[6], s[7]),
        prefix,
    )
}

/// From most trusted to least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    Public,
    /// Allowed for an exact name, and under a wildcard only with `private: true`.
    Private,
    /// This host, its link, or its cloud's metadata service. Never pinned.
    Unsafe,
}

/// Classifies `address`, or the IPv4 address embedded in it. `own` are this host's networks.
pub fn scope(address: IpAddr, own: &[IpNet]) -> Scope {
    let address = address.to_canonical();
    if own.iter().any(|net| net.contains(&address)) {
        return Scope::Unsafe;
    }
    if let Some(inner) = embedded(address) {
        return scope(inner.into(), own);
    }
    if is_unsafe(address) {
        Scope::Unsafe
    } else if is_private(address) {
        Scope::Private
    } else {
        Scope::Public
    }
}

fn is_unsafe(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(v4) => {
            v4.octets()[0] == 0
                || v4.is_loopback()
                || v4.is_link_local()
                || v4.is_multicast()
                || v4.is_broadcast()
                || METADATA_V4.contains(&v4)
        }
        IpAddr::V6(v6) => {
            v6.is_unicast_link_local()
                || v6.is_multicast()
                || METADATA_V6.iter().any(|net| net.contains(&v6))
        }
    }
}

fn is_private(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(v4) => v4.is_private() || CARRIER_NAT.contains(&v4),
        IpAddr::V6(v6) => v6.is_unique_local() || SITE_LOCAL.contains(&v6),
    }
}

/// The IPv4 address embedded in `address`. `::` and `::1` give 0.0.0.0 and 0.0.0.1, which are also
/// classified as unsafe.
pub fn embedded(address: IpAddr) -> Option<Ipv4Addr> {
    let IpAddr::V6(address) = address else {
        return None;
    };
    if address.segments()[0] == SIX_TO_FOUR {
        return Some(Ipv4Addr::from_bits((address.to_bits() >> 80) as u32));
    }
    let ends_in_v4 = ENDS_IN_V4.iter().any(|net| net.contains(&address));
    ends_in_v4.then(|| Ipv4Addr::from_bits(address.to_bits() as u32))
}

pub fn loopback_networks() -> [IpNet; 2] {
    [
        IpNet::new_assert(Ipv4Addr::new(127, 0, 0, 0).into(), 8),
        IpAddr::V6(Ipv6Addr::LOCALHOST).into(),
    ]
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    #[test]
    fn each_range_and_its_neighbour_are_classified() {
        let own = [
            "192.0.2.7/32".parse().unwrap(),
            "2001:db8::7/128".parse().unwrap(),
        ];
        let cases = [
            (
                Scope::Unsafe,
                "0.0.0.0 0.1.2.3 127.9.9.9 169.254.169.254 224.0.0.1 255.255.255.255 192.0.2.7",
            ),
            (
                Scope::Unsafe,
                "100.100.100.200 168.63.129.16 192.0.0.192 :: ::1 fe80::1 ff02::1 2001:db8::7",
            ),
            (
                Scope::Unsafe,
                "fd00:ec2::254 fd20:ce::254 fd00:c1::a9fe:a9fe fd00:42::42 fd00:a9fe:a9fe::1",
            ),
            (Scope::Unsafe, "fd00:100::100:200"),
            (
                Scope::Private,
                "10.0.0.1 172.31.0.1 192.168.0.1 100.64.0.1 100.127.0.1 fd00:ec3::254 fc00::1",
            ),
            (
                Scope::Public,
                "192.0.2.8 172.32.0.1 100.128.0.1 168.63.129.17 169.253.0.1 2001:db8::8",
            ),
        ];
        for (expected, addresses) in cases {
            for address in addresses.split(' ') {
                assert_eq!(scope(address.parse().unwrap(), &own), expected, "{address}");
            }
        }
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..Config::default() })]

        #[test]
        fn wrapping_an_ipv4_address_in_ipv6_changes_nothing(
            head in prop::sample::select(vec![0x0a00_u32, 0x7f00, 0xa9fe, 0x6440, 0xc000, 0xcb00, 0xe000]),
            tail: u16,
            filler: u64,
        ) {
            let bits = head << 16 | u32::from(tail);
            let own = ["192.0.0.0/17".parse().unwrap()];
            let expected = scope(Ipv4Addr::from_bits(bits).into(), &own);
            let bits = u128::from(bits);
            for wrapped in [0xffff << 32 | bits, 0x64_ff9b << 96 | bits, 0x2002 << 112 | bits << 80 | u128::from(filler)] {
                prop_assert_eq!(scope(Ipv6Addr::from_bits(wrapped).into(), &own), expected);
            }
        }
    }
}
