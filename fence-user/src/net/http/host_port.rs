//! A host and a port, in the one canonical form that is both checked and forwarded.

use std::fmt;

use fence_core::policy::Host;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostPort {
    pub host: Host,
    pub port: u16,
}

impl HostPort {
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
pub(in crate::net) fn split_port(authority: &str) -> (&str, Option<u16>) {
    let Some((host, port)) = authority.rsplit_once(':') else {
        return (authority, None);
    };
    let is_port = port.bytes().all(|byte| byte.is_ascii_digit());
    let is_host = host.ends_with(']') || !host.contains(':');
    match port.parse() {
        Ok(port) if is_port && is_host => (host, Some(port)),
        _ => (authority, None),
    }
}

impl fmt::Display for HostPort {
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
            let parsed = HostPort::parse(text, Some(80)).unwrap();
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
            assert_eq!(HostPort::parse(text, Some(80)), None, "{text:?}");
        }
    }
}
