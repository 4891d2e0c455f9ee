//! The kernel programs and their maps. No other module uses aya.

pub mod btf;
mod cuts;
mod events;
mod hook;
mod loader;
pub mod security;
mod tables;
mod unix;

pub use cuts::Cutter;
pub use events::{Notice, Ring};
pub use hook::{Attachment, Hook};
pub use loader::{Options, Programs, Subject};
pub use tables::{PortClass, Tables};
