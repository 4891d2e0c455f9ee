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
mod policy;
mod printable;
mod proxy;
mod receipt;
mod report;
mod supervisor;
mod sys;
mod terminal;

pub use cli::main;
