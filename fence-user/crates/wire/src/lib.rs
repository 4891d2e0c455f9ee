//! What fence's processes say to each other, and how it travels. Both ends of a channel import
//! this crate, so that neither imports the other.

#![forbid(unsafe_code)]

pub mod channel;
pub mod child;
pub mod confinement;
pub mod coverage;
pub mod helper;
pub mod inspector;
pub mod jail;
pub mod jail_paths;
pub mod log_opener;
pub mod mount_plan;
pub mod outcome;
pub mod overlay;
mod run_id;
pub mod slow_close;
pub mod warden;

pub use run_id::RunId;
