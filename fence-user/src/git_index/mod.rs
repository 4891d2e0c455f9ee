//! Gives each git command of the job's an index in which the hidden files count as unchanged.
//!
//! This runs in the jail, as part of the job. The keeper runs it too, as the same user, to finish for a
//! command that was killed.

mod index;
mod private_index;

pub use index::conflict_among;
pub use private_index::PrivateIndex;
