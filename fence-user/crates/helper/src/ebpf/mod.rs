//! Loads the eBPF programs, and creates their maps. The helper runs this, as root.

pub mod btf;
mod catalog;
mod hook;
mod loader;
mod manual;
mod resets;
pub mod security;

pub use catalog::Subject;
pub use hook::{Attachment, Hook};
pub use loader::{Programs, SHARED_MAPS};
pub use resets::Resetter;
