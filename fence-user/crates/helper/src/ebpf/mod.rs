//! Loads the eBPF programs, and creates their maps. The helper runs this, as root.

pub mod btf;
mod catalog;
mod handover;
mod hook;
mod loader;
mod manual;
mod resets;
pub mod security;

pub use catalog::Subject;
pub use handover::{Handover, MapIds};
pub use hook::{AttachedProgram, Hook};
pub use loader::Programs;
pub use resets::Resetter;
