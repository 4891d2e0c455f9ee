//! Running other programs.

use std::ffi::{OsStr, OsString};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

/// The root of the checkout.
pub fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .parent()
        .expect("xtask is a directory of the workspace")
}

/// The directory in `variable`, or else `default` in the home directory.
pub fn user_directory(variable: &str, default: &str) -> Result<PathBuf> {
    let fallback = || std::env::home_dir().map(|home| home.join(default));
    let path = std::env::var_os(variable)
        .map(PathBuf::from)
        .or_else(fallback);
    path.with_context(|| format!("set HOME or {variable}"))
}

/// Where tools that depend on no checkout are kept.
pub fn cache() -> Result<PathBuf> {
    Ok(user_directory("XDG_CACHE_HOME", ".cache")?.join("fence-xtask"))
}

/// The caller's `PATH`, with `directory` first.
pub fn path_with(directory: &Path) -> Result<OsString> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let directories = std::iter::once(directory.into()).chain(std::env::split_paths(&path));
    Ok(std::env::join_paths(directories)?)
}

/// cargo, in the workspace, as if typed in a shell.
pub fn cargo() -> Command {
    let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    // `cargo run` sets these to describe xtask. Build scripts that watch them would rerun.
    for (name, _) in std::env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(&name);
        }
    }
    cargo.current_dir(workspace());
    cargo
}

/// `program` as root, through sudo unless the caller is root already.
///
/// sudo resets the environment, so `variables` travel on the command line.
pub fn as_root(variables: &[(&str, &OsStr)], program: impl AsRef<OsStr>) -> Command {
    let is_root = Path::new("/proc/self")
        .metadata()
        .is_ok_and(|process| process.uid() == 0);
    let mut command = Command::new(if is_root { "env" } else { "sudo" });
    if !is_root {
        command.arg("env");
    }
    for (name, value) in variables {
        command.arg([OsStr::new(name), value].join(OsStr::new("=")));
    }
    command.arg(program);
    command
}

/// Runs a command with the caller's streams, and fails if it does.
pub fn run(command: &mut Command) -> Result<()> {
    let status = command
        .status()
        .with_context(|| format!("cannot start {}", typed(command)))?;
    ensure!(status.success(), "{} failed: {status}", typed(command));
    Ok(())
}

/// Runs a command and returns its standard output.
pub fn read(command: &mut Command) -> Result<String> {
    let output = command
        .stderr(Stdio::inherit())
        .output()
        .with_context(|| format!("cannot start {}", typed(command)))?;
    let status = output.status;
    ensure!(status.success(), "{} failed: {status}", typed(command));
    String::from_utf8(output.stdout)
        .with_context(|| format!("{} did not print text", typed(command)))
}

/// The command as a person would type it, without its environment.
fn typed(command: &Command) -> String {
    let words = std::iter::once(command.get_program()).chain(command.get_args());
    let words: Vec<_> = words.map(OsStr::to_string_lossy).collect();
    format!("`{}`", words.join(" "))
}
