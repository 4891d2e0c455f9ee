//! A policy as the kernel enforces it: what goes into the eBPF maps, and what their events mean.

mod explain;
mod lookups;
mod maps;
mod pins;
mod reload;
mod routes;
mod srv;
mod state;
mod tables;

pub use maps::{Maps, NetworkKey, destination};
pub use pins::{IDLE_LIFE, pins_needed};
pub use state::{Firewall, Settings};
