//! The part of fence that runs as root.
//!
//! The helper makes the job's cgroup, loads and attaches the eBPF programs, builds the jail's mounts,
//! resets refused connections and cleans up. Its caller is not trusted: the kernel says who that is,
//! and [`protocol`] is all that the caller can ask for. SECURITY.md gives a reading order.
//!
//! The public modules are those that the supervisor shares. They are no interface for other programs.

mod attachment;
mod caller;
pub mod cgroup;
pub mod channel;
mod connections;
pub mod diagnosis;
mod ebpf;
pub mod identity;
pub mod jail;
mod job;
pub mod log_opener;
pub mod mount_table;
pub mod netlink;
mod passed;
pub mod protocol;
mod registry;
mod serve;
pub mod socket;
mod supervisor;

pub use caller::{fork, main};
pub use ebpf::{SHARED_MAPS, btf};
pub use registry::{Attached, attachments, detach};
