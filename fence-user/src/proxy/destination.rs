//! A client's destination, in the one canonical form that is both checked and forwarded.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use fence_core::policy::HostName;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Host {
    Name(HostName),
    Address(IpAddr),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Destination {
    pub host: Host,
    pub port: u16,
}

impl Host {
    /// Text that another program could read as an address, such as `127.1`, is parsed as that
    /// address.
    pub fn parse(text: &str) -> Option<Self> {
        if let Ok(address) = text.parse::<IpAddr>() {
            return Some(address.into());
        }
        // The URL parser would decode percent escapes, and is slow on a huge name.
        if text.contains('%') || text.len() > 1024 {
            return None;
        }
        match url::Host::parse(text).ok()? {
            url::Host::Domain(name) => name.parse().ok().map(Self::Name),
            url::Host::Ipv4(address) => Some(IpAddr::V4(address).into()),
            url::Host::Ipv6(address) => Some(IpAddr::V6(address).into()),
        }
    }

    pub fn name(&self) -> Option<&HostName> {
        match self {
            Self::Name(name) => Some(name),
            Self::Address(_) => None,
        }
    }

    pub fn address(&self) -> Option<IpAddr> {
        match self {
            Self::Name(_) => None,
            Self::Address(address) => Some(*address),
        }
    }
}

/// Normalizes to the address that a connection really reaches: `0.0.0.0` is loopback, for example.
impl From<IpAddr> for Host {
    fn from(address: IpAddr) -> Self {
        Self::Address(match address.to_canonical() {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
            address => address,
        })
    }
}

impl Destination {
    /// Reads `HOST[:PORT]`.
    pub fn parse(authority: &str, default_port: Option<u16>) -> Option<Self> {
        let (host, port) = split_port(authority);
        Some(Self {
            host: Host::parse(host)?,
            port: port.or(default_port).filter(|&port| port != 0)?,
        })
    }
}

/// Takes a port off the end, if there is one. An IPv6 address has one only after brackets.
pub(super) fn split_port(authority: &str) -> (&str, Option<u16>) {
    let split = authority.rsplit_once(':').and_then(|(host, port)| {
        let is_port = port.bytes().all(|byte| byte.is_ascii_digit());
        let is_host = host.ends_with(']') || !host.contains(':');
        Some((host, port.parse().ok().filter(|_| is_port && is_host)?))
    });
    split.map_or((authority, None), |(host, port)| (host, Some(port)))
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => name.fmt(f),
            Self::Address(IpAddr::V4(address)) => address.fmt(f),
            Self::Address(IpAddr::V6(address)) => write!(f, "[{address}]"),
        }
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn destinations_are_normalized() {
        for (text, expected) in [
            ("Example.COM.:443", "example.com:443"),
            ("example.com", "example.com:80"),
            ("127.1:22", "127.0.0.1:22"),
            ("0x7f000001", "127.0.0.1:80"),
            ("0.0.0.0:22", "127.0.0.1:22"),
            ("[::ffff:192.0.2.1]:22", "192.0.2.1:22"),
            ("[2001:db8::1]", "[2001:db8::1]:80"),
            ("2001:db8::1", "[2001:db8::1]:80"),
        ] {
            let parsed = Destination::parse(text, Some(80)).unwrap();
            assert_eq!(parsed.to_string(), expected);
        }
    }

    #[test]
    fn ambiguous_destinations_are_rejected() {
        for text in [
            "evil.test\0.example.com",
            "evil.test%00.example.com",
            "evil.test#.example.com",
            "evil.test\\.example.com",
            "evil.test\r\n.example.com",
            "example.com@evil.test",
            "example.com:+80",
            "example.com:65616",
            "example.com:0",
            "[fe80::1%eth0]:80",
            "",
        ] {
            assert_eq!(Destination::parse(text, Some(80)), None, "{text:?}");
        }
    }
}
