//! Reads a repository's layout and settings from its files.
//!
//! The supervisor, the keeper and the review commands run this code, as the user. It changes nothing, and never
//! runs git, which would execute what a job has configured.

mod config;
mod global;
pub mod harmless;
mod layout;

pub use config::{Key, Settings};
pub use global::Global;
pub use layout::{
    Config, GUARD_DIRECTORY, RELOCATED_CONFIG, claimed_tree, common_dir, git_dir, is_relocated,
    tree_of, verified_common_dir,
};
