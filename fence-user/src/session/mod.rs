//! The unprivileged process that coordinates a run. It connects the eBPF maps, the resolver, the
//! proxy and the record to the decisions of `fence_core`.

mod ask;
mod attach;
mod ci_job;
mod containers;
pub mod control;
mod environment;
mod exec;
mod fence;
mod file_reader;
mod grants;
mod helper;
mod host;
mod limits;
mod lookups;
mod options;
mod prepare;
mod proxy_policy;
mod reload;
mod route_addresses;
mod run;
mod shared;
mod socket_gaps;
mod stop;
pub mod target;
mod tasks;
mod trace;
mod unprivileged;
mod workload;

pub use attach::attach;
pub use ci_job::{CiJob, Conclusion};
pub use exec::exec;
pub use options::{FAILURE, Options, Outcome, ensure_not_fenced};
pub use prepare::Prepared;
pub use shared::Sharing;
pub use stop::StopRequests;
pub use workload::Workload;
