//! Works out the job's view of the files: what is read-only, hidden or watched.

mod aliases;
mod credentials;
mod file_rules;
mod git_program;
mod inspect;
mod lookup_files;
mod own_files;
mod patterns;
pub(super) mod protect;
mod repositories;
pub(super) mod requests;
pub(super) mod scrubber;
mod sockets;
mod ssh;
pub(super) mod steps;
mod system;
pub(super) mod watch;

pub use inspect::{Inputs, Layout, inspect_host};
pub use requests::MountRequests;
pub use sockets::bound_names;
pub use steps::originals;
