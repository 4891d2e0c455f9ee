//! The job's own proxy: HTTP and SOCKS5 on one port, chained to an upstream proxy where there is one.
//!
//! The supervisor runs this, as the user. It implements the protocols, and a [`ProxyPolicy`] decides
//! who may connect, what they may reach and what is recorded.

mod flow;
mod head;
mod plain;
mod policy;
mod server;
mod setup;
mod socks;

pub use policy::{ConnectionPolicy, Outbound, ProxyPolicy};
pub use server::Proxy;
pub use setup::Setup;
