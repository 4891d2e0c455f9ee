//! One entry of a list, and its text form `TARGET[:PORT[-PORT]][/udp]`.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};

use ipnet::{IpNet, Ipv4Net};

use super::error::{PolicyError, policy_error, quoted};
use super::host_pattern::{self, HostPattern};
use super::name::HostName;
use super::ports::{EVERY_PORT, Ports, split_protocol};
use crate::net::Protocol;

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

/// A target with its ports and options.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Rule {
    pub target: Target,
    /// The ports as written; none stands for every TCP port.
    pub ports: Option<Ports>,
    /// Whether the name may resolve to a private address.
    pub private: bool,
    pub check_name: bool,
    pub quiet: bool,
}

/// The list that a rule is in, which determines the targets and options that it may have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum List {
    Allow,
    AllowAddresses,
    Deny,
    DenyAddresses,
}

impl List {
    pub fn denies(self) -> bool {
        matches!(self, Self::Deny | Self::DenyAddresses)
    }
}

impl Rule {
    pub fn new(target: Target, ports: Option<Ports>) -> Self {
        Self {
            private: matches!(target, Target::Name(_)),
            target,
            ports,
            check_name: true,
            quiet: false,
        }
    }

    /// The ports that this rule opens in an allow list.
    pub fn opens(&self) -> Ports {
        let every = || Ports::range(Protocol::Tcp, EVERY_PORT);
        self.ports.clone().unwrap_or_else(every)
    }

    /// The ports that this rule closes in a deny list.
    pub fn closes(&self) -> Ports {
        self.opens().with_udp()
    }

    /// Parses the text form. A URL's scheme supplies a missing port, except in a deny list, where
    /// it is safer to deny every port.
    pub(super) fn parse(text: &str, list: Option<List>) -> Result<Self, PolicyError> {
        let text = text.trim_matches(|c: char| c.is_whitespace() || c == '\u{200b}');
        let (scheme, rest) = split_url(text)?;
        let (address, protocol) = split_protocol(rest);
        let (host, port) = split_port(address.trim())?;
        let target = Target::parse(host.trim(), list)?;
        let ports = match (port, scheme) {
            (Some(port), _) => Some(Ports::parse(&format!("{port}{}", &rest[address.len()..]))?),
            (None, Some(scheme)) if !list.is_some_and(List::denies) => Some(scheme_port(scheme)?),
            _ if protocol == Protocol::Udp => Some(Ports::range(protocol, EVERY_PORT)),
            _ => None,
        };
        Ok(Self::new(target, ports))
    }

    /// Refuses what `list` does not take.
    pub(super) fn check_fits(&self, list: List) -> Result<(), PolicyError> {
        let target = &self.target;
        let plain = Self::new(target.clone(), None);
        let name_options = self.private != plain.private || !self.check_name;
        match (list, target) {
            (List::Allow, Target::Network(_)) => Err(address_in_allow(&self.to_string())),
            (List::Allow | List::AllowAddresses, Target::Everything) => Err(policy_error!(
                "`*` would allow everything; list the hosts, or learn them with --audit"
            )),
            (
                List::AllowAddresses | List::DenyAddresses,
                Target::Name(_) | Target::Below(_) | Target::Pattern(_),
            ) => {
                let key = if list.denies() { "deny" } else { "allow" };
                Err(policy_error!(
                    "`{target}` is a name, not an address; use --{key}, or `{key}` in a policy file"
                ))
            }
            (List::Allow, _) if target.is_localhost() && self.ports.is_none() => {
                Err(policy_error!(
                    "`{target}` needs a port, or it would open every service of this host; \
                 write localhost:PORT"
                ))
            }
            _ if name_options && list != List::Allow => Err(policy_error!(
                "`private` and `check_name` apply only to names under `allow`; remove them"
            )),
            _ if self.quiet && !list.denies() => Err(policy_error!(
                "`quiet` applies only to a deny rule; remove it, or move the rule to `deny`"
            )),
            _ => Ok(()),
        }
    }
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

    fn parse(text: &str, list: Option<List>) -> Result<Self, PolicyError> {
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
            if list == Some(List::Allow) {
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

/// Splits a URL into its scheme and authority. Other text is returned whole.
fn split_url(text: &str) -> Result<(Option<&str>, &str), PolicyError> {
    let Some((scheme, rest)) = text.split_once("://") else {
        return Ok((None, text));
    };
    let (authority, path) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    if authority.contains('@') {
        // The message omits the URL, which may hold a password.
        return Err(policy_error!(
            "the URL has a user name; write only its host and port"
        ));
    }
    match path {
        "" | "/" => Ok((Some(scheme), authority)),
        _ => Err(has_path(text, authority)),
    }
}

fn scheme_port(scheme: &str) -> Result<Ports, PolicyError> {
    let port = match scheme.to_ascii_lowercase().as_str() {
        "https" | "wss" => 443,
        "http" | "ws" => 80,
        "ssh" => 22,
        "git" => 9418,
        _ => {
            return Err(policy_error!(
                "the port of {} URLs is not known; write HOST:PORT",
                quoted(scheme)
            ));
        }
    };
    Ok(Ports::range(Protocol::Tcp, port..=port))
}

fn split_port(text: &str) -> Result<(&str, Option<&str>), PolicyError> {
    let Some((host, port)) = text.rsplit_once(':').filter(|_| !text.ends_with(']')) else {
        return Ok((text, None));
    };
    if !host.contains(':') || host.trim_end().ends_with(']') {
        return match port.split_once('/') {
            Some((number, path)) if number.parse::<u16>().is_ok() && path.is_empty() => {
                Ok((host, Some(number)))
            }
            Some((number, path)) if number.parse::<u16>().is_ok() => Err(policy_error!(
                "{} ends in {}; a rule has no path, and its protocol is /tcp or /udp",
                quoted(text),
                quoted(&format!("/{path}"))
            )),
            _ => Ok((host, Some(port))),
        };
    }
    if host.parse::<Ipv6Addr>().is_ok() && port.parse::<u16>().is_ok() {
        return Err(policy_error!(
            "`{text}` may or may not end in a port; write [{text}] or [{host}]:{port}, \
             with --allow-address or in an address list"
        ));
    }
    Ok((text, None))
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

fn address_in_allow(text: &str) -> PolicyError {
    policy_error!(
        "{} is an address, and `allow` takes only names; use --allow-address, or \
         `allow_addresses` in a policy file",
        quoted(text)
    )
}

fn has_path(text: &str, host: &str) -> PolicyError {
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
            Self::Network(net) => match (net, net.prefix_len() == net.max_prefix_len()) {
                (IpNet::V4(net), true) => write!(f, "{}", net.addr()),
                (IpNet::V4(net), false) => write!(f, "{net}"),
                (IpNet::V6(net), true) => write!(f, "[{}]", net.addr()),
                (IpNet::V6(net), false) => write!(f, "[{net}]"),
            },
        }
    }
}

/// The canonical text, which reads back as the same rule.
impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let target = &self.target;
        let ports: Vec<_> = self.ports.iter().flat_map(Ports::texts).collect();
        let plain = Self::new(target.clone(), self.ports.clone());
        match &ports[..] {
            [] if *self == plain => return write!(f, "{target}"),
            [port] if *self == plain => return write!(f, "{target}:{port}"),
            [] => write!(f, "{{ host: \"{target}\"")?,
            _ => write!(f, "{{ host: \"{target}\", ports: [{}]", ports.join(", "))?,
        }
        if self.private != plain.private {
            write!(f, ", private: {}", self.private)?;
        }
        if !self.check_name {
            f.write_str(", check_name: false")?;
        }
        if self.quiet {
            f.write_str(", quiet: true")?;
        }
        f.write_str(" }")
    }
}
