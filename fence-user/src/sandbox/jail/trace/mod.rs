//! Finds the writes and Unix sockets that the jail refuses, for `--trace-files` and `--audit`.
//!
//! Mounts and Landlock refuse in silence. So a seccomp filter pauses the calls that they might
//! refuse, and a thread of the command's parent works out whether they will. That process may read
//! the memory of the command's processes, as their ancestor, and it sees the job's mounts.
//!
//! Every call then continues unchanged. Nothing is enforced here, so a job that changes an argument
//! after it was read gains only a wrong row in its own receipt.

mod caller;
mod calls;
mod sockets;
mod tracer;
mod types;
mod writes;

pub(super) use caller::Caller;
pub(super) use calls::filter_rules;
pub(super) use tracer::Tracer;
pub use types::{Scope, SocketRules, TraceEvent, TraceSpec};
