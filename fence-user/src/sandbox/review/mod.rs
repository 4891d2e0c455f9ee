//! The keeper: the process that looks after the user's files during a run and after it.
//!
//! It passes on git settings and sign-ins while the job runs. When the jail is gone, it moves new
//! protected paths aside and puts the repositories back as they were. It is a process of its own, so
//! that all of this also happens if the supervisor is killed.
//!
//! It runs outside the jail as the job's user, with no capability. It reads what the job wrote, and
//! never executes it.

mod caches;
mod changes;
mod keeper;
mod moved_roots;
mod private;
mod quarantine;
mod replaced_files;

pub(super) use caches::CacheSet;
pub(super) use keeper::{Duties, JailExit, serve};
pub(super) use private::PrivateState;
pub use quarantine::ChangedPaths;
