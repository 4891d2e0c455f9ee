//! The GitHub action. Its JavaScript only gets a fence binary and runs `fence action`.
//!
//! | Module | Runs as | Does |
//! |---|---|---|
//! | [`step`] | the step's user | reads the inputs, and fences one script or starts the guard |
//! | [`guard`] | root | fences the rest of the job, and undoes that at its end |
//!
//! The two files beside them hold what both need to know.

pub mod guard;
mod job_files;
mod lockdown;
pub mod step;

pub use lockdown::Lockdown;
