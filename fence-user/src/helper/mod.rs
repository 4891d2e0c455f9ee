//! The part of fence that runs as root, and the way to start it.
//!
//! The helper makes the job's cgroup, loads and attaches the programs, starts the jail's first
//! process, ends refused connections and cleans up. It learns who its caller is from the kernel, and
//! takes from the caller only a run id, a few switches and sockets that the caller holds, so a sudoers rule for it is no way to root.

mod attachment;
mod caller;
mod cgroups;
mod client;
mod connections;
mod diagnosis;
mod passed;
mod protocol;
mod registry;
mod remount;
mod serve;
mod ticket;

pub use caller::main;
pub use client::Helper;
pub use protocol::{Loaded, Reply, Request, UnixGuard};
pub use registry::{attachments, detach};
