//! Works out the job's view of the files: what is read-only, hidden or watched. The helper mounts it.

mod aliases;
mod credentials;
mod dotenv;
mod file_rules;
mod git;
mod git_program;
mod inspect;
mod keeper;
mod listed_sockets;
mod lookup_files;
mod moved_roots;
mod own_files;
mod patterns;
mod plan;
mod private;
mod protect;
mod protected_list;
mod protected_paths;
mod quarantine;
mod replaced_files;
mod scrubber;
mod sockets;
mod ssh;
mod system;
mod tree;
mod walk;
mod watch;

pub use inspect::{Inputs, Layout, inspect_host};
pub use keeper::Keeper;
pub use listed_sockets::ListedSockets;
pub use plan::{MountRequests, originals};
pub use private::has_agent_with_sandbox;
pub use protected_list::opens_protected_path;
pub use sockets::bound_names;
