//! The `fence` program. Its interface is the command line; this library exports only the entry point.

mod action;
mod cli;
mod codex;
mod control;
mod demo;
mod dns;
mod gateway;
mod git_check;
mod helper;
mod jail;
mod kernel;
mod os;
mod policy_files;
mod proxy;
mod record;
mod report;
mod supervisor;
mod target;
mod terminal;
mod workspace;

pub use cli::main;

/// The definition of the command line, from which man pages and completions are made.
#[cfg(feature = "manuals")]
pub use cli::command_line;

/// The parsers that the targets in `fuzz/` call.
#[cfg(feature = "fuzzing")]
pub mod fuzzing {
    pub use fence_core::policy::parse_rule;
    pub use fence_helper::btf::KernelLayout as BtfFacts;

    pub use crate::gateway::{fuzz_frames, fuzz_push};
}
