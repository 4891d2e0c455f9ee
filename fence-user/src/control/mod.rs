//! The socket through which `fence ps`, `reload` and `allow` reach a run.
//!
//! It is an abstract Unix socket, so a killed run leaves no file behind. Anyone can connect to such
//! a socket or bind its name, so each end checks who the other is, and that it is not a fenced job.

mod client;
mod listener;
mod peer;
mod protocol;

pub use client::Client;
pub use listener::Listener;
pub use protocol::{Description, Reply, Request};
