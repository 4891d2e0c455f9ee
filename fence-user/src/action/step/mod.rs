//! The action's step and post step. This runs as the step's user, with that user's rights.
//!
//! With the `run` input, the step fences that [`Script`]. Without it, the step starts the guard through
//! sudo, to fence the rest of the [`job`].

mod base_branch;
mod baseline;
mod inputs;
pub mod job;
mod script;
mod step_file;

pub use baseline::Baseline;
pub use inputs::{InputFiles, Inputs};
pub use script::Script;
