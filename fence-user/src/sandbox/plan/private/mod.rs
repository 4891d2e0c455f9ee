//! The directories in the home of which the job gets its own version: package caches and an agent's
//! state. What the job writes there is kept for the project's next run, and no unfenced program
//! executes it.

mod agent;
mod choice;
mod directories;
mod shadow;

pub use agent::{Agent, cannot_replace};
pub use choice::Choice;
pub use directories::{Cache, PrivateDirectories, caches_stay_read_only};
pub use shadow::{Entry, ShadowContents};
