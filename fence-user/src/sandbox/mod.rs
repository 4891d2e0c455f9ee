//! The job's files and processes.
//!
//! | Directory | Runs in | Does |
//! |---|---|---|
//! | [`plan`] | the supervisor | works out the mounts, and changes nothing |
//! | [`prepare`] | the supervisor | makes what the plan needs, and starts the keeper |
//! | [`outside`] | the supervisor, and `fence exec` | has the jail built, and hands it a command |
//! | [`inside`] | the jail | confines and starts the command |
//! | [`review`] | the keeper | looks after the user's files during the run and after it |
//!
//! The supervisor and the keeper share [`agents`], [`git_guard`], [`own_home`] and [`search`].

pub mod agents;
pub mod copy;
mod git_guard;
pub mod inside;
pub mod listed_sockets;
pub mod outside;
mod own_home;
pub mod plan;
pub mod prepare;
mod review;
pub mod search;

pub use review::finish_killed_runs;
