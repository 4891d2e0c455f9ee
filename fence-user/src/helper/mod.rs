//! The part of fence that runs as root, and the way to start it.
//!
//! The helper makes the job's cgroup, loads and attaches the programs, starts the jail's first
//! process, ends refused connections and cleans up. It learns who its caller is from the kernel, and
//! takes from the caller only a run id and a few switches, so a sudoers rule for it is no way to root.

mod caller;
mod client;
mod connections;
mod protocol;
mod registry;
mod serve;
mod ticket;

pub use caller::main;
pub use client::Helper;
pub use protocol::{Loaded, Reply, Request};
pub use registry::{attachments, detach};
