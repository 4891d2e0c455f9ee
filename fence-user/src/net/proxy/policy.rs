//! The interface between the proxy and the code that decides what it allows.

use std::net::SocketAddr;

use fence_common::event::Cause;
use tokio::net::TcpStream;

use super::destination::Destination;
use super::failure::Failure;
use super::upstream::{RequestKind, Upstream};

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
    /// Checks `to` against the policy, and connects to it or to the upstream proxy.
    async fn open(
        &self,
        caller: &Self::Caller,
        to: &Destination,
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
    /// Notes that the server has accepted the connection, even if it is never used.
    fn opened(&self);
    /// Notes bytes that went through.
    fn count(&self, sent: usize, received: usize);
    /// Completes when the destination is no longer allowed.
    async fn revoked(&self);
}

/// A connection that a [`ProxyPolicy`] has opened.
pub struct Outbound<P> {
    pub stream: TcpStream,
    /// The upstream proxy, if `stream` is connected to one.
    pub via: Option<Upstream>,
    pub connection: P,
}
