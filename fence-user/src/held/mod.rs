//! What a job may not change, it changes in a copy of its own. That is *held* until the user applies
//! or discards it.
//!
//! The supervisor and the keeper fill a run's store. `fence diff`, `apply` and `discard` read it. All
//! have only the user's rights, and none trusts what is in `files/`.

mod apply;
mod base;
mod change;
mod closing;
mod compare;
mod conflicts;
pub mod dotenv;
pub mod git;
mod git_changes;
mod ignored;
mod marks;
pub mod protected_list;
mod protection;
mod recorder;
mod repositories;
mod review;
mod selection;
mod sides;
mod store;
#[cfg(test)]
mod tests;
mod transfer;
mod tree;
mod write;

pub use apply::{Applied, Outcome, Rest};
pub use base::{Base, Record, path_text};
pub use change::{Change, Class, Extent, Skipped, Version};
pub use closing::{IGNORED_DAYS, close, tidy};
pub use conflicts::{Cause, Conflict};
pub use recorder::Recorder;
pub use review::Review;
pub use selection::Selection;
pub use sides::Sides;
pub use store::{About, Held, Mode};
pub use transfer::{Refreshed, is_untouched};
pub use tree::{Entry, Stamp, Tree};
