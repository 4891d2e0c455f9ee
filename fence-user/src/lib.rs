//! The `fence` program. Its interface is the command line; this library exports only the entry point.

mod cli;
mod demo;
mod dns;
mod helper;
mod identity;
mod jail;
mod kernel;
mod net;
mod owner;
mod policy;
mod printable;
mod proxy;
mod readiness;
mod receipt;
mod report;
mod service;
mod supervisor;
mod terminal;
mod workspace;

pub use cli::main;

/// The definition of the command line, from which man pages and completions are made.
#[cfg(feature = "manuals")]
pub fn command_line() -> clap::Command {
    <cli::Cli as clap::CommandFactory>::command()
}

/// The parsers that the targets in `fuzz/` call.
#[cfg(feature = "fuzzing")]
pub mod fuzzing {
    pub use crate::policy::parse_rule;
    pub use fence_helper::btf::Facts as BtfFacts;
}
