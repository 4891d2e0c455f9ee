//! The real binary on the real kernel. `cargo xtask test` runs all of it; `cargo xtask vm` runs `guards` on
//! older kernels.

mod clients;
mod dns_wire;
mod guards;
mod kills;
mod load;
mod receipt;
mod resolver;
mod rules;
mod sealed;
mod setup;
mod terminal;
mod vetting;
mod workloads;
mod wrapper;
