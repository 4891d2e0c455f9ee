//! Runs in the jail in place of `codex`, as part of the job. It executes the real one with the URL of
//! its route.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::{env, io};

use fence_wire::jail::codex::{URL_VARIABLE, WRAPPER, candidates, url_arguments};

use crate::os::executable::is_executable;
use crate::os::streams::warn;

const NOT_FOUND: u8 = 127;

/// Returns `None` unless this program was executed as the wrapper.
pub fn run_if_codex() -> Option<ExitCode> {
    if env::current_exe().ok()? != Path::new(WRAPPER) {
        return None;
    }
    let error = execute_codex();
    warn(&format!("cannot run codex: {error}"));
    Some(NOT_FOUND.into())
}

/// Returns only if that fails.
fn execute_codex() -> io::Error {
    let real_program =
        env::var_os("PATH").and_then(|path| candidates(&path).find(|file| is_executable(file)));
    let Some(program) = real_program else {
        return io::ErrorKind::NotFound.into();
    };
    let mut codex = Command::new(program);
    if let Some(url) = env::var_os(URL_VARIABLE) {
        codex.args(url_arguments(&url));
    }
    codex.args(env::args_os().skip(1)).exec()
}
