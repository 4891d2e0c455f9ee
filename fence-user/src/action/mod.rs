//! The GitHub action. Its JavaScript only gets a fence binary and runs `fence action`.
//!
//! With the `run` input, the step fences that [`script`]. Without it, the step starts a [`guard`] that
//! fences the rest of the [`job`].

mod base_branch;
pub mod baseline;
pub mod guard;
mod inputs;
pub mod job;
mod lockdown;
mod runner;
pub mod script;
mod step_files;

pub use inputs::Inputs;
pub use lockdown::Lockdown;
