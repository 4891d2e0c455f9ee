//! The repositories that a job can write: where their parts are, and what keeps git working in the
//! jail without damage. git itself is never run outside the jail.

mod config;
mod guard;
mod harmless;
mod index;
mod layout;
mod lock;
mod mounts;

pub use config::Settings;
pub use guard::{GUARD_DIRECTORY, Guard, is_relocated};
pub use harmless::{adds_ssh_host, for_new_repository};
pub use index::mark_absent;
pub use layout::{Config, claimed_tree, common_dir, git_dir, tree_of, verified_common_dir};
pub use mounts::guard_repositories;
