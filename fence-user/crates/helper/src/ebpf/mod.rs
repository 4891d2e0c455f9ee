//! Loads the eBPF programs, and creates their maps. The helper runs this, as root.

pub mod btf;
mod catalog;
mod handover;
mod hook;
mod loader;
mod loans;
mod manual;
mod objects;
mod programs;
mod resets;
pub mod security;

pub use catalog::Subject;
pub use handover::{Handover, MapIds};
pub use hook::{AttachedProgram, Hook, is_cut};
pub use loader::Variant;
pub use objects::Objects;
pub use programs::Programs;
pub use resets::{Resetter, Treatment};
