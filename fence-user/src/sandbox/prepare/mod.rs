//! Carries out what a plan needs before the jail can be built, and starts the keeper.
//!
//! The supervisor runs this code, and only for a run that will start a command. It is the only part
//! of the start that changes the user's files: it makes directories, fills the job's own versions in
//! fence's state, and edits repositories. The keeper undoes those edits.

mod agent;
mod copy;
mod copy_git;
mod copy_protected;
mod hard_links;
mod holdings;
mod home;
mod keeper;
mod mount_points;
mod repositories;
mod shadow;
mod steps;

pub use copy::Origin;
pub use keeper::Keeper;
pub use steps::prepare;
