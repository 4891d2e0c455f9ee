//! The targets of `fence attach`.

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
pub use daemons::NameService;
pub use files::{enter, has_process_of};
pub use remaining::Remaining;
pub use resolvers::Resolvers;
pub use selection::{Selected, Selection};
pub use words::{describe, list};
