//! The `fence` program. Its interface is the command line; this library exports only the entry point.

mod cli;
mod net;
mod policy;
mod receipt;
mod report;

pub use cli::main;
