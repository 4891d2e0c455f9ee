//! Searches directory trees for the protected paths.
//!
//! The supervisor runs this code before the job starts, and the keeper after it has ended. It
//! only reads, except that `Search::save_indexes` and `Outline::of`, which the planner does not call,
//! save an index.

mod near;
pub(super) mod outline;
pub(super) mod protected_paths;
pub(super) mod shared_files;
mod tree;
pub(super) mod walk;

pub(super) use crate::held::{dotenv, protected_list};
pub use protected_list::opens_protected_path;
