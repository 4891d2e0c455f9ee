//! What runs are compared by.

use std::fmt;
use std::net::IpAddr;

use schemars::JsonSchema;
use serde::Serialize;

use crate::net::Protocol;
use crate::receipt::types::host_and_port;

/// A host and a port. A name is one host, whichever addresses it had.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, JsonSchema)]
pub struct Destination {
    /// The name, or the address if the job used no name.
    pub host: String,
    /// Null if the name was only looked up.
    pub port: Option<u16>,
    pub protocol: Option<Protocol>,
}

impl Destination {
    pub(super) fn new(
        name: Option<&str>,
        address: Option<IpAddr>,
        port: Option<u16>,
        protocol: Option<Protocol>,
    ) -> Option<Self> {
        let name = name.map(|name| name.strip_suffix('.').unwrap_or(name).to_ascii_lowercase());
        let port = port.filter(|&port| port != 0);
        Some(Self {
            host: name.or(address.map(|address| address.to_canonical().to_string()))?,
            port,
            protocol: port.map(|_| protocol.unwrap_or(Protocol::Tcp)),
        })
    }

    /// It sorts before the same host with any port.
    pub(super) fn without_port(&self) -> Self {
        Self {
            host: self.host.clone(),
            port: None,
            protocol: None,
        }
    }
}

/// Printable, and spelt as in a rule.
impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let address = self.host.parse().ok();
        let name = address.is_none().then_some(self.host.as_str());
        f.write_str(&host_and_port(name, address, self.port, self.protocol).unwrap_or_default())
    }
}
