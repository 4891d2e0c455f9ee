//! The keeper: the process that looks after the user's files during a run and after it.

pub(super) mod keeper;
mod moved_roots;
mod quarantine;
mod replaced_files;

pub use keeper::Keeper;
