//! The allow rule that a denial lacked. A denial's advice and `fence suggest` both come from here.

use std::net::IpAddr;

use super::denial::Denial;
use crate::net::Protocol;
use crate::policy::{HostName, Ports, Rule, Target};
use crate::reason::Reason;

impl Denial {
    /// The rule that would have allowed this, if any. For a DNS lookup it has no ports.
    pub fn missing_rule(&self) -> Option<Rule> {
        let rule = match self.attempt.reason {
            Reason::HostService => Rule::new(Target::Name(HostName::localhost()), self.ports()),
            Reason::NotListed
            | Reason::PortNotListed
            | Reason::Revoked
            | Reason::PrivateAddress
            | Reason::NameMissing
            | Reason::UnknownProtocol => self.rule()?,
            _ => return None,
        };
        let is_name = matches!(rule.target, Target::Name(_)) && !rule.target.is_localhost();
        let failed_check = matches!(
            self.attempt.reason,
            Reason::NameMissing | Reason::UnknownProtocol
        );
        let check_name = !(is_name && failed_check);
        let is_lookup = is_name && self.attempt.port.is_none();
        if rule.ports.is_none() && !is_lookup {
            return None;
        }
        Some(Rule { check_name, ..rule })
    }

    /// What was asked for, as a rule.
    pub(super) fn rule(&self) -> Option<Rule> {
        let target = exact_target(self.attempt.host.as_deref(), self.attempt.address)?;
        Some(Rule::new(target, self.ports()))
    }

    pub(super) fn ports(&self) -> Option<Ports> {
        let port = self.attempt.port.filter(|&port| port != 0)?;
        Some(Ports::one(
            self.attempt.protocol.unwrap_or(Protocol::Tcp),
            port,
        ))
    }
}

/// The rule target for a host, or else for its address. The job controls `host`, and the result is
/// pasted into a shell or a policy, so only an exact name or a single address is accepted.
pub(super) fn exact_target(host: Option<&str>, address: Option<IpAddr>) -> Option<Target> {
    let name = host.and_then(|host| host.parse::<HostName>().ok());
    let name = name.filter(|name| !name.is_numeric() && !name.as_str().starts_with('-'));
    let literal = host.and_then(|host| host.trim_matches(['[', ']']).parse::<IpAddr>().ok());
    let localhost = Target::Name(HostName::localhost());
    Some(match name {
        Some(name) if name.is_localhost() => localhost,
        Some(name) => Target::Name(name),
        None => match literal.or(address)?.to_canonical() {
            address if address.is_loopback() || address.is_unspecified() => localhost,
            address => Target::Network(address.into()),
        },
    })
}
