//! The job's own proxy: HTTP and SOCKS5 on one port, chained to an upstream proxy where there is one.
//!
//! This module implements the protocols. A [`ProxyPolicy`] decides who may connect, what they may
//! reach and what is recorded.

mod body;
mod destination;
mod dial;
mod failure;
mod head;
mod plain;
mod policy;
mod server;
mod setup;
mod socks;
mod tunnel;
mod upstream;

pub use destination::Destination;
pub use dial::connect;
pub use failure::Failure;
pub use policy::{ConnectionPolicy, Outbound, ProxyPolicy};
pub use server::{Proxy, open_tunnel};
pub use setup::Setup;
pub use upstream::{RequestKind, Upstream, Upstreams};
