//! What the proxy and the routes share: hyper's settings, bodies and headers, and the way to a
//! server, whether direct or through an upstream proxy.
//!
//! The supervisor runs this, as the user. Nothing here decides what is allowed.

pub mod body;
mod dial;
mod failure;
pub mod headers;
mod host_port;
mod settings;
mod traffic;
mod tunnel;
mod upstream;

pub use dial::dial;
pub use failure::Failure;
pub use host_port::HostPort;
pub(super) use host_port::split_port;
pub(super) use settings::{
    BACKLOG, MAX_CONNECTIONS, MAX_HEADERS, client_settings, lenient_client_settings, limit_backlog,
    listen, server_settings,
};
pub use traffic::Traffic;
pub use tunnel::open_tunnel;
pub(super) use upstream::{Exemption, ProxyUrl};
pub use upstream::{RequestKind, Upstream, Upstreams};
