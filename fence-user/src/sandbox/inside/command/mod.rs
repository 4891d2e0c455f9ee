//! The process that becomes the command: a child of the monitor, with the job's user and no capability.
//! It confines itself first, and executes the command when the monitor says so.

mod attributes;
mod paused_calls;
mod process;
mod trial_lookup;

pub use paused_calls::PausedCalls;
pub use process::WaitingCommand;
