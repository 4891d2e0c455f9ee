//! `fence attach`: the supervisor fences cgroups that something else manages. Start at [`steps`].
//!
//! It is root until [`steps`] has begun the session, and reads nothing from a target until then but
//! where it is.

pub mod attached;
pub mod ci_job;
pub mod containers;
mod earlier_clients;
pub mod policy;
pub mod steps;
pub mod target;
