//! Wires the proxy and the gateway to the firewall's decisions, the resolver and the record.

mod connection;
mod gateway;
mod routing;

pub use routing::Router;
