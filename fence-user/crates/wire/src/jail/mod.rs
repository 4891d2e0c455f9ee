//! The messages between the processes outside a jail and those inside it.
//!
//! Each step has a channel of its own, which arrives in a message of the step before:
//!
//! | Step | Message | To |
//! |---|---|---|
//! | make the mounts | [`build::InitRequest`] | init, before it executes `fence` |
//! | say what the jail is for | [`init::Assignment`] | init |
//! | pause some system calls | [`init::ListenRequest`] | init |
//! | under `fence start`, fork a monitor | [`init::SpawnerRequest`] | init |
//! | confine a command | [`monitor::Command`] | its monitor |
//! | execute it | [`monitor::Start`] | its monitor |
//! | pass on signals | [`monitor::MonitorRequest`] | its monitor |
//!
//! The wrappers for git and Codex have no channel. They read a file and a variable.

pub mod build;
pub mod codex;
pub mod git_check;
pub mod init;
pub mod monitor;
pub mod restrictions;
pub mod trace;
