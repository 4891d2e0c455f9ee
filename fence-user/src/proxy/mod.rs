//! The job's own proxy: HTTP and SOCKS5 on one port, chained to the company's where there is one.
//!
//! This module speaks the protocols. Who may call, what they may reach and what is recorded is
//! decided by a [`Gate`].

mod body;
mod company;
mod destination;
mod dial;
mod head;
mod plain;
mod server;
mod setup;
mod socks;
mod tunnel;

use std::net::SocketAddr;

use fence_common::event::Cause;
use tokio::net::TcpStream;

pub use company::{Company, Upstream};
pub use destination::{Destination, Host};
pub use dial::connect;
pub use server::Proxy;
pub use setup::Setup;

/// Decides what the proxy does.
pub trait Gate: 'static {
    type Caller;
    type Pass: Pass;

    /// Who connected from `client`. Other users can reach the port too: `None` for them.
    fn caller(&self, client: SocketAddr) -> Option<Self::Caller>;
    /// Refuses `host`, which is neither a name nor an address.
    fn refuse_invalid(&self, caller: &Self::Caller, host: String) -> Failure;
    /// Records that `caller` is turned away because `open` connections are.
    fn refuse_busy(&self, caller: &Self::Caller, open: usize);
    /// Judges `to`, and connects to it or to the company's proxy.
    async fn open(
        &self,
        caller: &Self::Caller,
        to: &Destination,
        carrying: Carrying,
    ) -> Result<Link<Self::Pass>, Failure>;
    /// Tells the user of a fault that the job's client is likely to hide.
    fn complain(&self, text: &str);
}

/// The leave that one connection has.
pub trait Pass {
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Carrying {
    /// One plain HTTP request.
    Request,
    Tunnel,
}

/// A connection that a [`Gate`] has opened.
pub struct Link<P> {
    pub stream: TcpStream,
    /// The company's proxy, if that is what `stream` leads to.
    pub via: Option<Upstream>,
    pub pass: P,
}

/// Why a client is not served. The texts are sent to it, so none holds a credential.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("{0}")]
    Malformed(&'static str),
    #[error("the request's head is too large")]
    TooLarge,
    #[error("the request did not arrive in time")]
    TooSlow,
    #[error("too many connections are open")]
    Busy,
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    Unreachable(String),
    #[error("{0}")]
    Upstream(String),
    /// There is nobody to tell, or it is too late to.
    #[error(transparent)]
    Broken(#[from] std::io::Error),
}
