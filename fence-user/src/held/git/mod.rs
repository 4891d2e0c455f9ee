//! The git directories of a copy, from the start of a run to its review.
//!
//! The supervisor runs [`start`]. `fence diff` and `fence apply` run [`review`] and [`settings`], and
//! the keeper asks them what has changed, for which no git runs. All have only the user's rights.
//!
//! | In the store | Holds |
//! |---|---|
//! | `git/N.json`, `git/N.state` | where a repository is, and its refs and indexes before the job's work |
//! | `objects/N/` | hard links to the user's objects, which the job sees read-only |

mod indexes;
mod lock;
mod pattern;
mod record;
mod refs;
mod repository;
mod review;
pub mod settings;
mod start;
mod state;
mod text;

pub use pattern::as_pattern;
pub use record::Hash;
pub use review::{Detail, Outcome, Review};
pub use start::{OBJECTS_IN_JAIL, Screen, copy_repositories, hide, mounts_of};
pub use text::{Kind, Line};
