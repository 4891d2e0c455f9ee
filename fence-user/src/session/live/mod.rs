//! The supervisor's tasks while a fence runs. They share one thread, and have no privilege.
//!
//! None may block on another process. [`parts`] shows how they fit together.

pub mod asking;
pub mod control_server;
pub mod fence;
pub mod helper_link;
pub mod host;
pub mod last_lookups;
pub mod lookups;
pub mod outbound;
pub mod outer;
pub mod parts;
pub mod policy;
pub mod recording;
pub mod stop;
