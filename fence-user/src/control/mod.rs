//! The sockets through which `fence ps`, `reload`, `allow`, `exec` and `stop` reach a run.
//!
//! Each is an abstract Unix socket, so a killed run leaves no file behind. Anyone can connect to such
//! a socket or bind its name, so each end checks who the other is, and that it is not a fenced job.

mod client;
mod listener;
mod name;
mod peer;
mod protocol;

pub use client::{Client, enter, no_answer};
pub use listener::{Entrance, Listener};
pub use name::RunName;
pub use protocol::{Description, ExecReply, ExecRequest, Reply, Request, Stopped};
