//! The keeper: the process that looks after the user's files during a run and after it.
//!
//! While the job runs, it passes on git settings, sign-ins and the user's saves, and has each protected
//! path covered again that the user replaces. When the jail is gone, it takes what the job made at a
//! protected path into the run's store, and puts the repositories back as they were. It is a process of
//! its own, so that all of this also happens if the supervisor is killed. If it is killed too, the next
//! fence command finishes its work from the [`journal`].
//!
//! It runs outside the jail as the job's user, with no capability. It reads what the job wrote, and
//! never executes it.

mod account;
mod adoption;
mod authors;
mod caches;
mod copies;
mod duplicates;
mod following;
mod journal;
mod keeper;
mod ledger;
mod new_config;
mod outcome;
mod planted;
mod private;
mod recovery;
mod statements;
mod taking;
mod tracked;
mod undo;
mod warden;

pub(super) use account::Account;
pub(super) use caches::CacheSet;
pub(super) use keeper::{Duties, FromKeeper, JailExit, serve};
pub use outcome::ChangedPaths;
pub(super) use private::PrivateState;
pub use recovery::finish_killed_runs;
pub(super) use recovery::take_over;
