//! Runs the user's git outside the jail, before the job starts.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use fence_core::policy::Context;

/// A command for git that runs no program from the project, where an earlier job could have put one.
pub fn command(project: &Path, context: &Context) -> Command {
    let is_home = (context.home.as_ref()).is_some_and(|home| home.starts_with(project));
    let is_users = |directory: &PathBuf| {
        directory.is_absolute()
            && (is_home || !(directory.canonicalize()).is_ok_and(|real| real.starts_with(project)))
    };
    let mut command = Command::new("git");
    if let Some(path) = context.variable("PATH") {
        let directories = std::env::split_paths(path).filter(is_users);
        command.env(
            "PATH",
            std::env::join_paths(directories).unwrap_or_default(),
        );
    }
    command
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::null());
    command
}
