//! Keeps git working for a job that can write to a repository, and keeps the job from steering the
//! user's git.
//!
//! The supervisor sets the guards up before the job starts. The keeper looks after them, and after a
//! kill the next fence command does. All have the job's user, and git itself is never run.

mod guard;
mod guards;
mod logs;
mod relocation;
mod settings;
mod steering;
mod trusted;

pub use guards::{Guards, recover};
