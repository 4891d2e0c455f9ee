//! Policies on this machine: reading their files, recording trust, and finding hosts for a new
//! policy.
//!
//! This runs outside the jail, as the user: in the command that was typed, or in the supervisor and its
//! file reader.

mod discover;
mod host;
mod reload;
mod save;
#[cfg(test)]
mod tests;
mod trust;

pub use discover::discover;
pub use host::current_context;
pub use reload::{PolicyFiles, Reread};
pub use save::PolicyFile;
pub use trust::grant_trust;
