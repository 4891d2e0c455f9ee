//! One entry of a list, and its text form `TARGET[:PORT[-PORT]][/udp]`.

use std::fmt;
use std::net::Ipv6Addr;

use super::error::{PolicyError, policy_error, quoted};
use super::ports::{EVERY_PORT, Ports, split_protocol};
use super::target::{Takes, Target, address_in_allow, has_path};
use crate::net::Protocol;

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
        let takes = match list {
            Some(List::Allow) => Takes::Names,
            _ => Takes::NamesAndAddresses,
        };
        let target = Target::parse(host.trim(), takes)?;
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
        let has_name_options = self.private != plain.private || !self.check_name;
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
            _ if has_name_options && list != List::Allow => Err(policy_error!(
                "`private` and `check_name` apply only to names under `allow`; remove them"
            )),
            _ if self.quiet && !list.denies() => Err(policy_error!(
                "`quiet` applies only to a deny rule; remove it, or move the rule to `deny`"
            )),
            _ => Ok(()),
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
