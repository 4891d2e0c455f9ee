//! A run from start to end. The supervisor is the process that the user started: it connects the eBPF
//! maps, the resolver, the relays and the record to the decisions of `fence_core`.
//!
//! It is the job's user, with no capability. If root starts it, it gives up root's capabilities in
//! `Session::begin`, and uid 0 in `Session::install`.
//!
//! [`stages`] has what every run does, and [`job`] and [`attach`] the steps of each kind.

pub mod attach;
mod children;
pub mod client;
pub mod control;
mod helper;
mod job;
mod live;
mod options;
mod stages;

pub use attach::ci_job::{CiJob, Conclusion};
pub use attach::options::{Afterwards, AttachOptions};
pub use attach::steps::attach;
pub use job::prepare::Prepared;
pub use job::settle::settle_copy;
pub use job::started::{Printed, Sharing};
pub use job::workload::{OneCommand, Workload};
pub use live::stop::StopRequests;
pub use options::{FAILURE, Options, Purpose, RunEnd};
pub use stages::ensure_not_fenced;
