//! The eBPF maps that the supervisor fills and reads. That takes no privilege.

mod events;
mod tables;

pub use events::{Notice, Ring};
pub use tables::{PortClass, Tables};
