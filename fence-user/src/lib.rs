//! The `fence` program. Its interface is the command line; this library exports only the entry point.

mod cgroup;
mod channel;
mod cli;
mod demo;
mod dns;
mod helper;
mod identity;
mod jail;
mod kernel;
mod mount_table;
mod net;
mod netlink;
mod owner;
mod policy;
mod printable;
mod proxy;
mod receipt;
mod report;
mod service;
mod supervisor;
mod sys;
mod terminal;

pub use cli::main;

/// The definition of the command line, from which man pages and completions are made.
#[cfg(feature = "manuals")]
pub fn command_line() -> clap::Command {
    <cli::Cli as clap::CommandFactory>::command()
}

/// The parsers that the targets in `fuzz/` call.
#[cfg(feature = "fuzzing")]
pub mod fuzzing {
    pub use crate::kernel::btf::Facts as BtfFacts;
    pub use crate::policy::parse_rule;
}
