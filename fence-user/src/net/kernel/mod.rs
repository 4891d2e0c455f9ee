//! The eBPF maps that the supervisor fills and reads, which needs no privilege.

mod events;
mod maps;
mod name_check;

pub use events::Rings;
pub use maps::KernelMaps;
pub use name_check::NameCheck;

pub type Firewall = fence_core::firewall::Firewall<KernelMaps>;
