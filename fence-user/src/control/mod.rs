//! The socket through which `fence ps` and `fence reload` reach a run.
//!
//! It is abstract, so a killed run leaves nothing behind. Anyone can connect to one or take a name,
//! so each end checks who the other is, and that it is not a fenced job.

mod client;
mod listener;
mod peer;
mod protocol;

pub use client::Client;
pub use listener::Listener;
pub use protocol::{Description, Reply, Request};
