//! `fence attach`: the supervisor fences cgroups that something else manages. Start at [`steps`].
//!
//! The supervisor is root while it finds the targets' cgroups and opens their files. It reads those
//! files, and the policy, only once it has begun the session and given up root's capabilities.

mod attached;
pub mod ci_job;
pub mod containers;
mod earlier_clients;
mod kept_sockets;
mod last_good;
pub mod metrics;
mod open_connections;
pub mod options;
mod policy;
pub mod steps;
pub mod target;
mod upkeep;
