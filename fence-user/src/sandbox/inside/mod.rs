//! The code that runs in the jail, as the job's user and with no capability.
//!
//! | Module | Process |
//! |---|---|
//! | `init` | the jail's first process, after it has made the mounts and executed `fence` |
//! | `monitor` | a command's parent: init under `fence run`, a fork of init for each `fence exec` |
//! | `command` | the monitor's child, until it executes the command |
//! | `signal_watcher` | the monitor's child in the job's process group |
//! | `tracer` | a thread of the monitor |
//! | `mount_server` | init's child, outside Landlock |
//! | `git_check`, `codex` | what the job starts when it runs `git` or `codex` |
//!
//! The other modules serve several of these. Only the program's entry point imports this directory.
//! Everything else reaches it through the messages in [`fence_wire::jail`].

mod calling_thread;
mod codex;
mod command;
mod confinement;
mod git_check;
mod init;
mod monitor;
mod mount_server;
mod processes;
mod signal_watcher;
mod signals;
mod tracer;

pub use codex::run_if_codex;
pub use git_check::run_if_git;
pub use init::init;
