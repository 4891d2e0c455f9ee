//! The eBPF maps that the supervisor fills and reads. It needs no privilege for that, since the helper
//! gives it their descriptors.

mod events;
mod flows;
mod maps;
mod predecessor;
mod table;

pub use events::Rings;
pub use maps::KernelMaps;
pub use predecessor::Predecessor;

pub type Firewall = fence_core::firewall::Firewall<KernelMaps>;
