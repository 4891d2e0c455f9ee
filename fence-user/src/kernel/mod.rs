//! The kernel programs and their maps. No other module uses aya.

pub mod btf;
mod cuts;
mod events;
mod loader;
mod security;
mod tables;

pub use cuts::Cutter;
pub use events::{Notice, Ring};
pub use loader::{Attachment, Options, Programs};
pub use tables::{PortClass, Tables};
