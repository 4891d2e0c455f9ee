//! The part of fence that runs as root.
//!
//! The helper creates the job's cgroup, loads and attaches the eBPF programs, builds the jail's
//! mounts, resets refused connections and cleans up. It does not trust its caller: it gets the
//! caller's identity from the kernel, and accepts only the requests in [`protocol`]. SECURITY.md
//! gives a reading order.
//!
//! Modules are public only so that the supervisor can use them. They are not a stable API.

mod attachment;
mod caller;
pub mod cgroup;
pub mod channel;
mod connections;
pub mod coverage;
pub mod diagnosis;
mod ebpf;
mod entry;
pub mod identity;
pub mod inspector;
pub mod jail;
mod job;
pub mod log_opener;
pub mod mount_table;
pub mod netlink;
mod passed;
pub mod protocol;
mod registry;
mod run_id;
mod serve;
pub mod socket;
mod supervisor;
mod unix_guard;

pub use ebpf::{SHARED_MAPS, btf};
pub use entry::{fork, main};
pub use registry::{Attached, attachments, detach, unreadable_states};
