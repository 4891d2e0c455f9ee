//! The monitor: the parent of one command. It starts the command, and relays between it and its caller.
//!
//! Under `fence run` init is the monitor, and the caller is the supervisor. Under `fence start` init
//! forks one for each `fence exec`, which is then the caller. It is the job's user, with no capability.

mod exec;
mod inputs;
mod lifecycle;
mod listener;
mod relay;

pub use exec::run_for_exec;
pub use lifecycle::Monitor;
pub use listener::Handlers;
