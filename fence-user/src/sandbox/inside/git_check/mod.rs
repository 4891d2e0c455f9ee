//! The git check. It runs in the jail in place of `git`, as part of the job, and then executes the real one.
//!
//! git does not expect a file in its working tree to be read-only. It changes the others, moves `HEAD`,
//! and leaves a difference that nobody made. So a command that would change a protected or hidden file is
//! refused before it starts. This prevents accidents only: the mounts protect the files.

mod changes;
mod command_line;
mod rearranging;
mod repository;
mod run;

pub use run::run_if_git;
