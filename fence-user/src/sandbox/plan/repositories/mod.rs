//! Works out what keeps git working in each repository that the job can see, and asks for the mounts
//! that go with it. `git_guard` describes the edits, and `prepare` makes them.
//!
//! The supervisor runs this before the job starts, as the user. It only reads.

mod guarded;
mod hidden_files;
mod steps;

pub use guarded::GuardedRepository;
pub use hidden_files::{HIDDEN_FILTER, WorkingTree, cannot_exclude};
pub use steps::{Repositories, plan, scrub_configs};
