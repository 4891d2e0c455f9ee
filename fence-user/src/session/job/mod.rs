//! `fence run` and `fence start`: the supervisor builds a jail, and serves the job in it.
//!
//! It has no capability from the moment that it reads the policy. Start at [`prepare`], and go on to [`run`].

mod build;
mod copy;
pub mod describe;
pub mod environment;
pub mod files;
pub mod limits;
pub mod notifications;
pub mod prepare;
pub mod relays;
pub mod route_addresses;
pub mod run;
pub mod settle;
pub mod socket_gaps;
pub mod started;
pub mod trace;
mod vendors;
pub mod workload;
