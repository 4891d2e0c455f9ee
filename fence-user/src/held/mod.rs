//! What a job may not change, it changes in a copy of its own. That is *held* until the user applies
//! or discards it.
//!
//! The supervisor and the keeper fill a run's store. `fence diff`, `apply` and `discard` read it. All
//! have only the user's rights, and none trusts what is in `files/`.
#![allow(dead_code, unused_imports, reason = "its callers are being written")]

mod base;
pub mod dotenv;
pub mod protected_list;
mod recorder;
mod store;
mod transfer;
mod tree;

pub use base::{Base, Blob, Node, Record};
pub use recorder::Recorder;
pub use store::{About, Held, Mode};
pub use transfer::{Refreshed, is_untouched};
pub use tree::{Content, Entry, Stamp, Tree};
