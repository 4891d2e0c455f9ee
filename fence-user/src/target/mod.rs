//! The target of `fence attach`.

mod cgroup;
mod daemons;
mod overlap;

pub use cgroup::{Target, enter, has_process_of};
pub use daemons::{NSCD_SOCKETS, NameService, RESOLVED_SOCKET, Resolvers};
pub use overlap::ensure_no_other_fence;
