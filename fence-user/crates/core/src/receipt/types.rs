//! The types with which the supervisor reports events to the recorder.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::command::Actor;
use crate::net::Protocol;
use crate::reason::{Reason, Refusal};

/// What was attempted. An open set: later releases may add values.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// A name lookup.
    Dns,
    /// A TCP connection.
    Connect,
    /// A datagram.
    Send,
    /// Creating a socket of a refused type.
    Socket,
    /// A ClientHello or a cleartext request to an allowed address.
    ServerName,
    /// A caller from the network.
    Inbound,
    /// A request to fence's own proxy.
    Proxy,
    /// A request to the route of a secret.
    Request,
    /// A repository, a ref or a request on the route to a forge.
    Git,
    /// A value from a later release.
    #[serde(untagged)]
    Other(String),
}

impl Kind {
    /// Whether a route refused it. A route refuses in an audit too.
    pub fn is_of_a_route(&self) -> bool {
        matches!(self, Self::Request | Self::Git)
    }
}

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

macro_rules! display_as_serialized {
    ($($name:ty),*) => {$(
        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.serialize(f)
            }
        }
    )*};
}
display_as_serialized!(Kind, Mode, Dns);

/// One refused attempt.
#[derive(Clone, Debug)]
pub struct Attempt {
    pub kind: Kind,
    pub reason: Reason,
    pub host: Option<String>,
    pub address: Option<IpAddr>,
    pub port: Option<u16>,
    pub protocol: Option<Protocol>,
    pub path: Option<String>,
    /// What the other fields cannot say, such as `raw socket`.
    pub detail: Option<String>,
    /// Recorded, but with no message and no effect on `--fail-on-deny`.
    pub quiet: bool,
    pub actor: Arc<Actor>,
}

impl Attempt {
    /// Creates an attempt whose target fields are still empty.
    pub fn new(kind: Kind, refusal: impl Into<Refusal>, actor: Arc<Actor>) -> Self {
        let Refusal { reason, quiet } = refusal.into();
        Self {
            kind,
            reason,
            host: None,
            address: None,
            port: None,
            protocol: None,
            path: None,
            detail: None,
            quiet,
            actor,
        }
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
