//! Starts one of the user's tools with the variables that hold its settings.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::{Command, Stdio};

use fence_core::policy::Context;
use fence_sys::program;

/// Where git, and most other tools, find the user's configuration.
const CONFIGURATION: [&str; 2] = ["GIT_CONFIG_*", "XDG_CONFIG_HOME"];

/// A command for the system's program `name`, whose output is to be read.
///
/// It also gets the variables in `settings`, except those that lead into `project`, as direnv's may.
pub fn command(
    name: &str,
    settings: &[&str],
    project: &Path,
    context: &Context,
) -> io::Result<Command> {
    let has_project = !context.is_at_or_above_home(project);
    let leads_into_project = |value: &[u8]| {
        has_project && memchr::memmem::find(value, project.as_os_str().as_bytes()).is_some()
    };
    let wanted = [&CONFIGURATION, settings].concat();
    let mut command = program::command(name)?;
    for (name, value) in &context.env {
        if program::is_among(name, &wanted) && !leads_into_project(value.as_bytes()) {
            command.env(name, value);
        }
    }
    command.stdin(Stdio::null());
    command.stdout(Stdio::piped()).stderr(Stdio::null());
    Ok(command)
}

/// The variables that `text` refers to as `$NAME` or `${NAME}`, apart from those that every shell has.
pub fn variables_in(text: &str) -> Vec<&str> {
    let is_in_name = |letter: char| letter.is_ascii_alphanumeric() || letter == '_';
    let names = text.split('$').skip(1).filter_map(|rest| {
        rest.trim_start_matches('{')
            .split(|it| !is_in_name(it))
            .next()
    });
    names
        .filter(|name| !["", "PATH", "PWD"].contains(name))
        .collect()
}
