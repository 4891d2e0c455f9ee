//! What runs inside the jail, with no privilege: its first process, and the command's seccomp filter
//! and Landlock rules. [`Job`] is the supervisor's end.
//!
//! The helper makes the namespaces and the mounts, and then executes `fence` there, which calls [`init`].

mod attributes;
mod build;
mod caller;
mod children;
mod command;
mod descriptors;
mod group_probe;
mod init;
mod inputs;
mod job_control;
mod landlock;
mod listener;
mod monitor;
mod mount_server;
mod mounting;
mod own_process;
mod protocol;
mod seccomp;
mod signals;
mod spawner;
mod trace;

pub use attributes::Attributes;
pub use build::{PendingJail, ReadyJail, mount_setup};
pub use caller::Caller;
pub use descriptors::PassedSocket;
pub use group_probe::GroupProbe;
pub use init::init;
pub use job_control::{Ending, Job, Parent};
pub use landlock::Landlock;
pub use mounting::Mounting;
pub use own_process::is_own_process;
pub use protocol::{
    Assignment, InitEvent, InitRequest, Restrictions, SpawnerRequest, Spec, serve_mounts,
    start_tracer,
};
pub use trace::{Scope, SocketRules, TraceEvent, TraceSpec};
