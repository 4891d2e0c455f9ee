//! The `fence` program. Its interface is the command line; this library exports only the entry point.

mod action;
mod cli;
mod demo;
mod git;
mod git_index;
mod held;
#[cfg(test)]
mod manual;
mod net;
mod os;
mod policy_files;
mod record;
mod report;
mod run_id;
mod sandbox;
mod session;
mod terminal;

pub use cli::main;
/// The definition of the command line, from which man pages and completions are made.
#[cfg(feature = "manuals")]
pub use cli::{command_line, command_line_without_help};

/// The parsers that the targets in `fuzz/` call.
#[cfg(feature = "fuzzing")]
pub mod fuzzing {
    pub use fence_core::policy::parse_rule;
    pub use fence_helper::btf::KernelLayout;

    pub use crate::net::routes::{fuzz_frames, fuzz_graphql, fuzz_push};
}
