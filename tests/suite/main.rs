//! The real binary on the real kernel. `cargo xtask test` runs all of it; `cargo xtask vm` runs `guards` on
//! older kernels.

mod action;
mod agents;
mod attach;
mod check;
mod clients;
mod control_request;
mod dns_wire;
mod files;
mod forgery;
mod guards;
mod helper;
mod history;
mod hosts;
mod kills;
mod learning;
mod load;
mod manual;
mod proxy;
mod receipt;
mod record;
mod refused;
mod reload;
mod resolver;
mod routes;
mod rules;
mod sealed;
mod service;
mod setup;
mod started;
mod terminal;
mod traffic;
mod unprivileged;
mod vetting;
mod workloads;
mod wrapper;
