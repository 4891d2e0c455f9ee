//! Reads a repository's layout and settings from its files.
//!
//! The supervisor, the keeper, the review commands and the jail's git check run this code, as the user. It
//! changes nothing, and never runs git, which would execute what a job has configured.

mod branches;
mod config;
mod global;
pub mod harmless;
mod hashes;
mod layout;
mod ownership;
pub mod routes;
mod run_time;

pub use branches::{HEADS, branches, head_commit};
pub use config::{Key, Settings};
pub use global::Global;
pub use hashes::{blob_id, read_index};
pub use layout::{
    Config, claimed_tree, common_dir, git_dir, read, removable_worktree, tree_of,
    verified_common_dir,
};
pub use ownership::{Branch, Repository};
pub use run_time::{
    GUARD_DIRECTORY, PRIVATE_INDEX, Placeholder, RELOCATED_CONFIG, is_relocated, is_run_time_file,
};
