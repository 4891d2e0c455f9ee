//! Keeps git working for a job that can write to a repository, and keeps the job from steering the
//! user's git.
//!
//! The supervisor sets the guards up before the job starts. The keeper looks after them, and after a
//! kill the next fence command does. [`PrivateIndex`] also runs in the jail, as part of the job. All have
//! the job's user, and git itself is never run.

mod guard;
mod guards;
mod index;
mod lock;
mod logs;
mod private_index;
mod relocation;
mod settings;
mod steering;

pub use guards::{Guards, recover};
pub use index::conflict_among;
pub use private_index::PrivateIndex;
