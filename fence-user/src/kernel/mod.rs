//! The eBPF maps that the supervisor fills and reads, which needs no privilege.

mod events;
mod maps;

pub use events::{KernelEvent, Ring};
pub use maps::KernelMaps;

pub type Firewall = fence_core::firewall::Firewall<KernelMaps>;
