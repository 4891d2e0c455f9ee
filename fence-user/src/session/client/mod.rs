//! What runs in `fence exec`, `ps`, `reload`, `allow` and `stop`: the user's own process, outside any
//! fence, which talks to a supervisor.
//!
//! A `fence exec` takes this way to its command:
//!
//! 1. [`enter`] connects to the run, and confirms who listens.
//! 2. [`exec()`] sends the command line and the environment.
//! 3. The supervisor, in `session::job::started`, has the jail's first process fork a monitor
//!    (`sandbox/inside/init/spawner.rs`). It records the command, and answers with what to execute and the channels to that monitor.
//! 4. [`exec()`] sends the monitor the command, with the caller's descriptors.
//! 5. The monitor, in `sandbox::inside::monitor`, starts the command, and reports how it ends.

mod connection;
mod exec;
mod server;

pub use connection::{Client, Entered, enter};
pub use exec::exec;
