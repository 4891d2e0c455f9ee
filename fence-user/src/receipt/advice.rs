//! Why a denial happened, and what would allow it.

use std::net::IpAddr;

use super::model::place;
use super::{Denial, PolicySummary, Reason};
use crate::net::Protocol;

impl Denial {
    /// Fills in `why` and `fix`.
    pub(super) fn explain(&mut self, policy: &PolicySummary) {
        self.why = self.reason.why();
        self.fix = fix(self).map(|fix| match policy.locked && fix.starts_with("--") {
            true => format!("ask the owner of the locked managed policy to add what {fix} would"),
            false => fix,
        });
    }
}

impl Reason {
    /// The reason in words.
    pub fn why(&self) -> String {
        match self {
            Reason::NotListed => "not on the list",
            Reason::Denied => "a deny rule matches the name",
            Reason::PortNotListed => "listed, but not for this port and protocol",
            Reason::HostService => "a service of this machine, not on the list",
            Reason::UnsafeAddress => {
                "resolves only to loopback, link-local, metadata or this machine's addresses"
            }
            Reason::PrivateAddress => "resolves to a private address, and only a wildcard lists it",
            Reason::DeniedAddress => "a deny rule matches the address",
            Reason::InvalidName => "not a valid host name",
            Reason::SocketType => "only TCP and UDP sockets can be fenced",
            Reason::IpOptions => "its options, source or interface could lead elsewhere",
            Reason::NameMismatch => "asked of an address that fence did not resolve this name to",
            Reason::NameMissing => "the connection named no server",
            Reason::UnknownProtocol => "its first bytes are not well-formed TLS, HTTP or ssh",
            Reason::Revoked => "a reload took it off the list",
            Reason::Inbound => "the job may not answer callers from the network",
            Reason::NotProxied => {
                "a direct connection, and this run allows only those through its proxy"
            }
            Reason::UpstreamProxy => "the upstream proxy, which would lead anywhere",
            Reason::DnsPort => "lookups go to fence's resolver, not through its proxy",
            Reason::ProxyFull => "fence's proxy has no room for another connection",
            Reason::PassedSocket => "a socket from the service manager may only answer its callers",
            Reason::Other(reason) => return reason.replace('_', " "),
        }
        .to_owned()
    }
}

/// People paste this into a shell, so the job's text appears in it only as a valid name.
fn fix(denial: &Denial) -> Option<String> {
    let (port, protocol) = (denial.port, denial.protocol);
    let host = denial.host.as_deref();
    let literal: Option<IpAddr> = host.and_then(|host| host.trim_matches(['[', ']']).parse().ok());
    let name = host.filter(|host| is_name(host));
    let by_name = name.and_then(|name| place(Some(name), None, port, protocol));
    let by_address = literal.or(denial.address).and_then(|address| {
        let rule = place(None, Some(address), port, protocol)?;
        let quote = if address.is_ipv6() { "'" } else { "" };
        Some(format!("{quote}{rule}{quote}"))
    });
    let allow = by_name.as_ref().map(|rule| format!("--allow {rule}"));
    let allow_address = by_address
        .as_ref()
        .map(|rule| format!("--allow-address {rule}"));
    let allow_with = |option| {
        let ports = port
            .filter(|_| protocol != Some(Protocol::Udp))
            .map_or(String::new(), |port| format!(", ports: [{port}]"));
        name.map(|name| format!("--allow '{{ host: {name}{ports}, {option} }}'"))
    };
    match denial.reason {
        Reason::NotListed | Reason::PortNotListed | Reason::Revoked => allow.or(allow_address),
        Reason::NameMismatch => allow
            .map(|flag| format!("{flag}, and connect by that name"))
            .or(allow_address),
        Reason::HostService => {
            let rule = place(Some("localhost"), None, port, protocol).filter(|_| port.is_some());
            Some(format!(
                "--allow {}",
                rule.as_deref().unwrap_or("localhost:PORT")
            ))
        }
        Reason::Denied => by_name.or(by_address).map(remove_deny_rule),
        Reason::DeniedAddress => Some(by_address.map_or_else(
            || "remove the deny_addresses rule (see: fence check)".to_owned(),
            remove_deny_rule,
        )),
        Reason::UnsafeAddress if denial.address.is_some_and(|address| address.is_loopback()) => {
            Some("--allow localhost:PORT".to_owned())
        }
        Reason::UnsafeAddress => {
            Some("connect by address, with --allow-address or --allow localhost:PORT".to_owned())
        }
        Reason::Inbound => port.map(|port| format!("--listen {port}")),
        Reason::PrivateAddress => allow_with("private: true"),
        Reason::NameMissing | Reason::UnknownProtocol => {
            allow_with("check_name: false").or(allow_address)
        }
        Reason::NotProxied if protocol == Some(Protocol::Udp) => {
            Some("run without --proxy, which carries no UDP".to_owned())
        }
        Reason::NotProxied => Some(
            "have the program use $HTTPS_PROXY or $ALL_PROXY, or run without --proxy".to_owned(),
        ),
        Reason::UpstreamProxy => Some(
            "have the program use $HTTPS_PROXY, which leads there by way of the list".to_owned(),
        ),
        Reason::InvalidName
        | Reason::DnsPort
        | Reason::SocketType
        | Reason::IpOptions
        | Reason::ProxyFull
        | Reason::PassedSocket
        | Reason::Other(_) => None,
    }
}

fn remove_deny_rule(target: String) -> String {
    format!("remove the deny rule (see: fence check {target})")
}

/// Whether `host` can stand in a rule as an exact name. One that ends in a number is an address.
fn is_name(host: &str) -> bool {
    let legal = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_');
    let label = |label: &str| (1..=63).contains(&label.len()) && label.bytes().all(legal);
    let last = host.rsplit('.').next().unwrap_or(host);
    host.split('.').all(label)
        && !host.starts_with('-')
        && !last.bytes().all(|byte| byte.is_ascii_digit())
}
