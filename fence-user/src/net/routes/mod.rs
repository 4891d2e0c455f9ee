//! The routes of `secrets` and `repos`. The job sends plain HTTP to a loopback port. The route checks
//! each request, adds the credential, and sends it on over TLS.
//!
//! The supervisor runs this, as the user. A [`RoutePolicy`] makes the connections, and keeps the
//! record.

mod api;
mod client;
mod credential;
mod exchange;
mod forge_api;
mod git;
mod headers;
mod json;
mod memory;
mod meter;
mod pending;
mod policy;
mod redact;
mod server;
mod setup;
mod websocket;

pub(super) use client::{Roots, tls_config};
pub use policy::{Connected, ForgeNews, Link, LocalFuture, Refused, RoutePolicy};
pub use server::RouteServer;
pub use setup::Setup;
#[cfg(feature = "fuzzing")]
pub use {forge_api::fuzz_graphql, git::fuzz_push, websocket::fuzz_frames};
