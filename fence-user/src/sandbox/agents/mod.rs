//! Directories in the home of which the job gets its own version: package caches and an agent's state.
//! What the job writes there is kept for the project's next run, and no unfenced program executes it.

mod account;
mod agents;
mod caches;
mod json;
mod overlay;
mod sessions;
mod shadow;
mod sign_in;
mod spec;
mod state;
mod whiteouts;

pub use spec::{agent_directories, has_agent_with_sandbox, sign_in_files};
pub use state::{PrivateDirectories, PrivateState};
