//! The part of fence that runs as root.
//!
//! The helper creates the job's cgroup, loads and attaches the eBPF programs, builds the jail's
//! mounts, resets refused connections and cleans up. It does not trust its caller: it gets the
//! caller's identity from the kernel, and accepts only the requests in [`fence_wire::helper`]. SECURITY.md
//! gives a reading order.
//!
//! The warden, a child of the helper, becomes the job's user and keeps some capabilities.
//!
//! Two children of a root supervisor keep root too, and are here for that reason: the inspector and the
//! log opener. Each public function starts one of these processes, or reads root's state files.

mod adoption;
mod attachment;
mod bpf_fs;
mod caller;
mod connections;
mod diagnosis;
mod ebpf;
mod entry;
mod inspector;
mod jail;
mod job;
mod job_processes;
mod log_opener;
mod lookup_clients;
mod passed;
mod placement;
mod pool;
mod registry;
mod serve;
mod supervisor;
mod unix_guard;
mod warden;

pub use ebpf::btf;
pub use entry::{fork, main};
pub use inspector::fork_inspector;
pub use log_opener::fork_log_opener;
pub use registry::{Attached, attachments, detach, unreadable_states};
