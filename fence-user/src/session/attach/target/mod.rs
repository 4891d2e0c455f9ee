//! The targets of `fence attach`.
//!
//! | Files | Run as |
//! |---|---|
//! | `selection`, `cgroup`, `overlap`, `files` | root, before the session begins, to find the targets and enter their network |
//! | `bus` | root, in a child that changes the bus's rules once the policy is loaded |
//! | `daemons` | root to open the target's files, and the supervisor to read them |
//! | `resolvers`, `remaining`, `words` | the supervisor, with no privilege |

mod bus;
mod cgroup;
mod daemons;
mod files;
mod overlap;
mod remaining;
mod resolvers;
mod selection;
mod words;

pub use cgroup::Target;
pub use daemons::{NameService, OpenedNameService};
pub use files::{enter, has_process_of};
pub use overlap::ensure_name_is_free;
pub use remaining::Remaining;
pub use resolvers::Resolvers;
pub use selection::{Selected, Selection};
pub use words::{describe, list};
