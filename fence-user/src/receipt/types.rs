//! The terms in which the supervisor tells the recorder what happened.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Actor;
use crate::net::Protocol;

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
    /// The first bytes of a connection to an allowed address.
    ServerName,
    /// A caller from the network.
    Inbound,
    /// A request to fence's own proxy.
    Proxy,
    /// A value from a later release.
    #[serde(untagged)]
    Other(String),
}

/// Why it was refused. An open set: later releases may add values.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    /// No rule allows the target.
    NotListed,
    /// A deny rule matches the name.
    Denied,
    /// The target is listed, but for other ports or the other protocol.
    PortNotListed,
    /// The target is a service of this host.
    HostService,
    /// Every address of a listed name failed vetting.
    UnsafeAddress,
    /// A name under a wildcard resolved to a private address.
    PrivateAddress,
    /// A deny rule matches the address.
    DeniedAddress,
    /// The name is not a host name.
    InvalidName,
    /// The socket is neither TCP nor UDP.
    SocketType,
    /// The packet had IP options or a routing header.
    IpOptions,
    /// The TLS or HTTP name, given as `host`, was not resolved to this address.
    NameMismatch,
    /// The TLS hello or HTTP request named no server.
    NameMissing,
    /// Port 80 or 443 was opened with neither TLS, HTTP nor ssh.
    UnknownProtocol,
    /// A reload took the target off the list.
    Revoked,
    /// The job may not answer callers from the network.
    Inbound,
    /// The target is listed, but the connection did not go through fence's proxy.
    NotProxied,
    /// The target is the company's proxy.
    UpstreamProxy,
    /// fence's proxy was asked for port 53.
    DnsPort,
    /// fence's proxy had too many connections open to take another.
    ProxyFull,
    /// A socket of socket activation was used for more than answering its callers.
    PassedSocket,
    /// A value from a later release.
    #[serde(untagged)]
    Other(String),
}

/// Whether host and address rules were enforced.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    Enforce,
    Audit,
}

/// Who resolved the job's names.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Dns {
    /// fence did, and no lookup could go round it.
    Fenced,
    /// A company proxy did.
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
display_as_serialized!(Kind, Reason, Mode, Dns);

/// One refused attempt.
#[derive(Clone, Debug)]
pub struct Attempt {
    pub kind: Kind,
    pub reason: Reason,
    pub host: Option<String>,
    pub address: Option<IpAddr>,
    pub port: Option<u16>,
    pub protocol: Option<Protocol>,
    /// What the other fields cannot say, such as `raw socket`.
    pub detail: Option<String>,
    /// Recorded, but with no message and no effect on `--fail-on-deny`.
    pub quiet: bool,
    pub actor: Arc<Actor>,
}

impl Attempt {
    /// A loud one, with no target yet.
    pub fn new(kind: Kind, reason: Reason, actor: Arc<Actor>) -> Self {
        Self {
            kind,
            reason,
            host: None,
            address: None,
            port: None,
            protocol: None,
            detail: None,
            quiet: false,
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

/// Something that the run left open or unwatched.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Limit {
    /// An open set, documented in SECURITY.md.
    pub id: String,
    pub text: String,
}

impl Limit {
    /// Added on reading an events file that has gaps.
    pub const EVENTS_MISSING: &str = "events_missing";

    pub fn new(id: &str, text: impl Into<String>) -> Self {
        Self {
            id: id.to_owned(),
            text: text.into(),
        }
    }
}

/// The rules in force, each as `--allow` or `--deny` would take it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PolicySummary {
    pub sources: Vec<PolicySource>,
    pub allow: Vec<String>,
    pub deny: Vec<String>,
    /// What an untrusted project file would add. Not in force.
    pub proposed: Vec<String>,
    /// Only the managed policy can widen the list.
    #[serde(default)]
    pub locked: bool,
}

/// Where rules came from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PolicySource {
    pub layer: String,
    pub path: Option<String>,
}

/// How the command ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Code(u8),
    Signal(i32),
}
