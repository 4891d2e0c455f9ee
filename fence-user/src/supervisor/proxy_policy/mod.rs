//! Wires the proxy to the firewall's decisions, the resolver and the record.

mod connection;
mod routing;

pub use routing::Router;
