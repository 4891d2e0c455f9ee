//! Works out the job's view of the files: what is read-only, hidden or watched. The helper mounts it.

mod aliases;
mod file_rules;
mod git;
mod inspect;
mod listed_sockets;
mod lookup_files;
mod own_files;
mod patterns;
mod plan;
mod protect;
mod protected_paths;
mod sockets;
mod system;
mod walk;
mod watch;

pub use inspect::{Inputs, Layout, inspect_host};
pub use listed_sockets::ListedSockets;
pub use plan::{MountRequests, describe, originals};
pub use protected_paths::opens_protected_path;
pub use sockets::bound_names;
pub use watch::{ChangedPaths, FileWatch};
