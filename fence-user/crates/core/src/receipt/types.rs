//! Small values that several parts of a receipt share.

use std::fmt;
use std::net::IpAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::net::Protocol;
use crate::printable::printable;

/// Whether host and address rules were enforced.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    Enforce,
    Audit,
}

impl Mode {
    pub fn of(audit: bool) -> Self {
        if audit { Self::Audit } else { Self::Enforce }
    }
}

/// Who resolved the job's names.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Dns {
    /// fence did, and no lookup could go round it.
    Fenced,
    /// An upstream proxy did.
    Upstream,
    /// fence did, but lookups could go round it.
    Partial,
    /// A value from a later release.
    #[serde(untagged)]
    Other(String),
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for Dns {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// The far end of allowed traffic.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Endpoint {
    pub host: Option<String>,
    pub address: Option<IpAddr>,
    pub port: u16,
    pub protocol: Protocol,
}

/// A host, or else an address, with its port, spelt as in a rule.
pub(super) fn host_and_port(
    host: Option<&str>,
    address: Option<IpAddr>,
    port: Option<u16>,
    protocol: Option<Protocol>,
) -> Option<String> {
    let target = match (host, address) {
        (Some(host), _) => printable(host).into_owned(),
        (None, Some(IpAddr::V4(address))) => address.to_string(),
        (None, Some(IpAddr::V6(address))) => format!("[{address}]"),
        (None, None) => port.map(|_| "*".to_owned())?,
    };
    Some(match (port, protocol) {
        (Some(port), Some(Protocol::Udp)) => format!("{target}:{port}/udp"),
        (Some(port), _) => format!("{target}:{port}"),
        (None, _) => target,
    })
}

/// How the command ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Exit {
    Code(u8),
    Signal(i32),
}

impl Exit {
    /// The status as a shell shows it.
    pub fn code(self) -> i32 {
        match self {
            Self::Code(code) => code.into(),
            Self::Signal(signal) => signal.saturating_add(128),
        }
    }

    pub fn signal(self) -> Option<i32> {
        match self {
            Self::Code(_) => None,
            Self::Signal(signal) => Some(signal),
        }
    }
}
