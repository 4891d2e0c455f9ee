//! What runs inside the jail, with no privilege: its first process, and the command's seccomp filter
//! and Landlock rules.
//!
//! The helper makes the namespaces and the mounts, and then executes `fence` there, which calls [`init`].

mod command;
mod descriptors;
mod init;
mod inputs;
mod landlock;
mod protocol;
mod seccomp;
mod signals;

pub use descriptors::{Inherited, PassedSocket};
pub use init::init;
pub use landlock::Landlock;
pub use protocol::{Order, PtySpec, Report, Spec};
