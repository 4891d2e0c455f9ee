//! What the proxy asks of whoever decides for it.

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

    /// Who connected from `client`. Other users can reach the port too: `None` for them.
    fn caller(&self, client: SocketAddr) -> Option<Self::Caller>;
    /// Refuses `host`, which is neither a name nor an address.
    fn refuse_invalid(&self, caller: &Self::Caller, host: String) -> Failure;
    /// Records that `caller` is turned away because `open` connections are.
    fn refuse_busy(&self, caller: &Self::Caller, open: usize);
    /// Judges `to`, and connects to it or to the upstream proxy.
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
    /// Whether the server-name check applies.
    fn is_checked(&self) -> bool;
    /// Whether the connection may go on, having asked its server for `name`.
    fn allows_name(&self, name: &[u8]) -> bool;
    /// Whether it may go on, although its first bytes have this fault.
    fn on_protocol_error(&self, fault: Cause) -> bool;
    /// Notes that a tunnel stands, even if it is never used.
    fn opened(&self);
    /// Notes bytes that went through.
    fn count(&self, sent: usize, received: usize);
    /// Ends when the destination is no longer allowed.
    async fn revoked(&self);
}

/// A connection that a [`ProxyPolicy`] has opened.
pub struct Outbound<P> {
    pub stream: TcpStream,
    /// The upstream proxy, if that is what `stream` leads to.
    pub via: Option<Upstream>,
    pub connection: P,
}
