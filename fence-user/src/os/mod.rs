//! Wrappers of the operating system, which every other module may use. Each runs with its caller's rights.
//!
//! `privilege` is how a supervisor gives up root. It calls `closed_directories` while it still has
//! root's capabilities.

pub mod accept;
pub mod channel;
pub mod clock;
mod closed_directories;
pub mod directory;
pub mod executable;
pub mod git_lock;
pub mod identity;
pub mod inspector;
pub mod interfaces;
pub mod line_writer;
pub mod log_opener;
pub mod name_service;
pub mod owner;
pub mod parallel;
pub mod path_cache;
pub mod path_map;
pub mod path_watch;
pub mod privilege;
pub mod process_state;
pub mod readiness;
pub mod resolved_path;
pub mod runtime;
pub mod service;
pub mod signals;
pub mod ssh;
pub mod streams;
pub mod tool;
