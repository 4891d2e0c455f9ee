//! The names or addresses that a rule is about.

use std::fmt;
use std::net::IpAddr;

use ipnet::{IpNet, Ipv4Net};

use super::error::{PolicyError, policy_error, quoted};
use super::host_pattern::{self, HostPattern};
use super::name::HostName;

/// What a rule is about.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Target {
    /// This name and no other.
    Name(HostName),
    /// `*.name`: every name below this one, at any depth.
    Below(HostName),
    /// Any other name with wildcards.
    Pattern(HostPattern),
    /// `*`. In a deny rule, every name and address. In an allow rule, which only another tool's
    /// file can have, every name but `localhost`.
    Everything,
    Network(IpNet),
}

/// The kinds of target that a list takes.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Takes {
    /// An address is refused in any notation.
    Names,
    NamesAndAddresses,
}

impl Target {
    /// Whether this names the host's loopback.
    pub fn is_localhost(&self) -> bool {
        self.domain().is_some_and(HostName::is_localhost)
    }

    /// The name without its wildcard labels, and without those before them.
    pub fn domain(&self) -> Option<&HostName> {
        match self {
            Self::Name(name) | Self::Below(name) => Some(name),
            Self::Pattern(pattern) => pattern.domain(),
            Self::Everything | Self::Network(_) => None,
        }
    }

    /// Whether every name of `inner` is a name of this target.
    pub fn covers(&self, inner: &Self) -> bool {
        self.compare_names(inner, host_pattern::covers)
    }

    /// Whether the two targets have a name in common.
    pub fn overlaps(&self, other: &Self) -> bool {
        self.compare_names(other, host_pattern::overlaps)
    }

    fn compare_names(&self, other: &Self, compare: fn(&str, &str) -> bool) -> bool {
        match (self, other) {
            (Self::Network(_), _) | (_, Self::Network(_) | Self::Everything) => self == other,
            _ if self.is_localhost() != other.is_localhost() => false,
            (Self::Everything, _) => true,
            _ => compare(&self.to_string(), &other.to_string()),
        }
    }

    pub(super) fn parse(text: &str, takes: Takes) -> Result<Self, PolicyError> {
        let shown = || quoted(text);
        let bracketed = text.strip_prefix('[').and_then(|t| t.strip_suffix(']'));
        let (head, tail) = text.split_once('/').unwrap_or((text, ""));
        let numeric = |text: &str| text.parse().is_ok_and(|name: HostName| name.is_numeric());
        if text.is_empty() {
            Err(policy_error!(
                "the host is missing; write one such as example.com:443"
            ))
        } else if text == "*" {
            Ok(Self::Everything)
        } else if text.starts_with('[')
            || text.contains(':')
            || numeric(head.trim_start_matches("*."))
        {
            if takes == Takes::Names {
                return Err(address_in_allow(text));
            }
            parse_network(bracketed.unwrap_or(text)).map(Self::Network)
        } else if !tail.is_empty() {
            Err(has_path(text, head))
        } else if head.contains(|c: char| c == ',' || c == ';' || c.is_whitespace()) {
            Err(policy_error!(
                "{} holds a separator; give each host an entry or a flag of its own",
                shown()
            ))
        } else if head.starts_with('.') {
            Err(policy_error!(
                "{} starts with a dot; write *.example.com for the names below a domain, and example.com for itself",
                shown()
            ))
        } else if head.strip_prefix("*.").unwrap_or(head).contains('*') {
            HostPattern::parse(head).map(Self::Pattern)
        } else {
            let parsed = match head.strip_prefix("*.") {
                Some(parent) => parent.parse().map(Self::Below),
                None => head.parse().map(Self::Name),
            };
            parsed.map_err(|error| policy_error!("{error}"))
        }
    }
}

fn parse_network(text: &str) -> Result<IpNet, PolicyError> {
    let (address, prefix) = match text.split_once('/') {
        Some((address, prefix)) => (address, Some(prefix)),
        None => (text, None),
    };
    let parsed = address
        .parse::<IpAddr>()
        .ok()
        .and_then(|address| match prefix {
            Some(prefix) => IpNet::new(address, prefix.parse().ok()?).ok(),
            None => Some(address.into()),
        });
    let net = parsed.ok_or_else(|| {
        policy_error!(
            "{} is not an address in its usual form; write one like 192.0.2.1, 10.0.0.0/8 or \
             [2001:db8::/32]",
            quoted(text)
        )
    })?;
    if net != net.trunc() {
        return Err(policy_error!(
            "`{net}` has bits set past its prefix; write {} for the network or {} for the one host",
            Target::Network(net.trunc()),
            Target::Network(net.addr().into())
        ));
    }
    Ok(unmapped(net).map_or(net, IpNet::V4))
}

/// The IPv4 network that a mapped IPv6 network stands for.
fn unmapped(net: IpNet) -> Option<Ipv4Net> {
    let IpNet::V6(net) = net else { return None };
    Ipv4Net::new(
        net.addr().to_ipv4_mapped()?,
        net.prefix_len().checked_sub(96)?,
    )
    .ok()
}

pub(super) fn address_in_allow(text: &str) -> PolicyError {
    policy_error!(
        "{} is an address, and `allow` takes only names; use --allow-address, or \
         `allow_addresses` in a policy file",
        quoted(text)
    )
}

pub(super) fn has_path(text: &str, host: &str) -> PolicyError {
    if ["", ".", "..", "~"].contains(&host) {
        return policy_error!(
            "{} is a file's path, and this takes a host; to let a job write there, start it with --write",
            quoted(text)
        );
    }
    policy_error!(
        "{} has a path, which fence cannot see inside a connection; write {} to mean the whole host",
        quoted(text),
        quoted(host)
    )
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => write!(f, "{name}"),
            Self::Below(name) => write!(f, "*.{name}"),
            Self::Pattern(pattern) => write!(f, "{pattern}"),
            Self::Everything => f.write_str("*"),
            Self::Network(net) => {
                let is_one_address = net.prefix_len() == net.max_prefix_len();
                let text = if is_one_address {
                    net.addr().to_string()
                } else {
                    net.to_string()
                };
                match net {
                    IpNet::V4(_) => f.write_str(&text),
                    IpNet::V6(_) => write!(f, "[{text}]"),
                }
            }
        }
    }
}
