//! The interface between the proxy and the code that decides what it allows.

use std::net::SocketAddr;

use bytes::Bytes;
use fence_common::event::Cause;
use tokio::net::TcpStream;

use crate::net::http::{Failure, HostPort, RequestKind, Traffic, Upstream};

/// Decides what the proxy does.
pub trait ProxyPolicy: 'static {
    type Caller;
    type Connection: ConnectionPolicy;

    /// The process that connected from `client`. `None` if it is not fenced: other users can reach
    /// the port too.
    fn caller(&self, client: SocketAddr) -> Option<Self::Caller>;
    /// Refuses `host`, which is neither a name nor an address.
    fn refuse_invalid(&self, caller: &Self::Caller, host: String) -> Failure;
    /// Records that `caller` was refused because `open` connections are already open.
    fn refuse_busy(&self, caller: &Self::Caller, open: usize);
    /// Checks `to` against the policy, and connects to it. Behind an upstream proxy, a tunnel is
    /// opened too, and a plain request gets a connection to that proxy.
    async fn open(
        &self,
        caller: &Self::Caller,
        to: &HostPort,
        kind: RequestKind,
    ) -> Result<Outbound<Self::Connection>, Failure>;
    /// Tells the user of a fault that the job's client is likely to hide.
    fn warn(&self, text: &str);
}

/// Decides what one connection may do, and records what it does.
pub trait ConnectionPolicy {
    /// Whether the TLS SNI or HTTP Host header must be checked.
    fn is_checked(&self) -> bool;
    /// Whether the connection may continue with `name` as its TLS SNI or HTTP Host header.
    fn allows_name(&self, name: &[u8]) -> bool;
    /// Whether the connection may continue although what it sent failed the check with `fault`.
    fn on_protocol_error(&self, fault: Cause) -> bool;
    /// Notes bytes that went through.
    fn count(&self, traffic: Traffic);
    /// Completes when the destination is no longer allowed.
    async fn revoked(&self);
}

/// A connection that a [`ProxyPolicy`] has opened.
pub struct Outbound<P> {
    pub stream: TcpStream,
    /// What the server has sent that has been read from `stream` already.
    pub early: Bytes,
    /// The upstream proxy, if a plain request has to be addressed to one.
    pub via: Option<Upstream>,
    pub connection: P,
}
