//! The tracer: a thread of the monitor, with the job's user and no capability. It finds the writes and
//! Unix sockets that the jail refuses, for `--trace-files` and `--audit`.
//!
//! Mounts and Landlock refuse in silence. So a seccomp filter pauses the calls that they might
//! refuse, and the tracer works out whether they will. The monitor may read the memory of the
//! command's processes, as their ancestor, and it sees the job's mounts.
//!
//! Every call then continues unchanged. Nothing is enforced here, so a job that changes an argument
//! after it was read gains only a wrong row in its own receipt.

mod calls;
mod examine;
mod sockets;
mod writes;

pub use calls::filter_rules;
pub use examine::Tracer;
