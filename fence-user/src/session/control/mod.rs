//! The sockets through which `fence ps`, `reload`, `allow`, `exec` and `stop` reach a run.
//!
//! The supervisor runs the listening side, and `client` connects to it.
//!
//! Each is an abstract Unix socket, so a killed run leaves no file behind. Anyone can connect to such
//! a socket or bind its name, so each end checks who the other is, and which fences are around it.

mod fences;
mod gate;
mod listener;
mod name;
mod outer;
pub(super) mod protocol;
mod requester;

pub use gate::{Gate, attachment_around_this_process};
pub use listener::{Entrance, Listener, reply};
pub use name::RunName;
pub use outer::{InnerListener, InnerRequest, ask_outer_fence};
pub use protocol::{
    Answer, Begun, Description, ExecRequest, Invocation, Preview, Request, RunKind, Stopped,
};
pub use requester::{client_of, requester};
