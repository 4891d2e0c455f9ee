//! What runs inside the jail, with no privilege: its first process, and the command's seccomp filter
//! and Landlock rules. [`Job`] is the supervisor's end.
//!
//! The helper makes the namespaces and the mounts, and then executes `fence` there, which calls [`init`].

mod build;
mod command;
mod descriptors;
mod init;
mod inputs;
mod job_control;
mod landlock;
mod protocol;
mod seccomp;
mod signals;
mod trace;

pub use build::{PendingJail, ReadyJail, command_spec, mount_setup};
pub use descriptors::{Inherited, PassedSocket};
pub use init::init;
pub use job_control::Job;
pub use landlock::Landlock;
pub use protocol::start_tracer;
pub use trace::{Scope, SocketRules, TraceEvent, TraceSpec};
