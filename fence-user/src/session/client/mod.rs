//! What runs in `fence exec`, `ps`, `reload`, `allow` and `stop`: the user's own process, outside any
//! fence, which talks to a supervisor.

mod connection;
mod exec;
mod server;

pub use connection::{Client, Entered, enter};
pub use exec::exec;
