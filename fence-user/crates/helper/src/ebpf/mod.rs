//! Loads the eBPF programs, and creates their maps.

pub mod btf;
mod hook;
mod loader;
mod manual;
mod resets;
pub mod security;

pub use hook::{Attachment, Hook};
pub use loader::{Programs, SHARED_MAPS, Subject};
pub use resets::Resetter;
