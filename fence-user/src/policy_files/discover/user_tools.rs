//! Runs the user's tools to read their settings, without running anything from the project.

use std::env;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use fence_core::policy::Context;

/// URLs, each with the setting that it comes from.
pub type Urls = Vec<(String, String)>;

const TIMEOUT: Duration = Duration::from_secs(20);
const MAX_OUTPUT: u64 = 1 << 20;

/// Variables that make a program load code from elsewhere. They are removed, since direnv or a
/// script may have pointed them into the project.
const LOADERS: &[&str] = &[
    "BASH_ENV",
    "LD_AUDIT",
    "LD_LIBRARY_PATH",
    "LD_PRELOAD",
    "NODE_OPTIONS",
    "NODE_PATH",
    "PWD",
    "PYENV_DIR",
    "PYTHONHOME",
    "PYTHONPATH",
    "VIRTUAL_ENV",
];

/// Settings that keep a tool from going to the network or leaving files.
const QUIET: [(&str, &str); 4] = [
    ("COREPACK_ENABLE_NETWORK", "0"),
    ("GOTOOLCHAIN", "local"),
    ("npm_config_logs_max", "0"),
    ("npm_config_update_notifier", "false"),
];

/// The user's environment, without anything that points into the project.
pub(super) struct UserTools<'a> {
    pub project: &'a Path,
    pub context: &'a Context,
    /// The directories of `PATH` that are absolute and outside the project.
    path: Vec<PathBuf>,
}

impl<'a> UserTools<'a> {
    pub fn new(project: &'a Path, context: &'a Context) -> Self {
        let path = env::split_paths(context.variable("PATH").unwrap_or_default());
        let path = path.filter(|dir| is_outside(dir, project)).collect();
        Self {
            project,
            context,
            path,
        }
    }

    /// What a program prints when run in `/`; none if it is missing, fails or takes too long.
    pub fn output_of(&self, program: &str, arguments: &[&str]) -> Option<String> {
        let is_usable = |file: &PathBuf| {
            let metadata = file.metadata();
            metadata.is_ok_and(|m| m.is_file() && m.permissions().mode() & 0o111 != 0)
                && is_outside(file, self.project)
        };
        let program = self
            .path
            .iter()
            .map(|dir| dir.join(program))
            .find(is_usable)?;
        let kept = self
            .context
            .env
            .iter()
            .filter(|(name, _)| !LOADERS.iter().any(|loader| *name == loader));
        let mut child = Command::new(program)
            .args(arguments)
            .current_dir("/")
            .env_clear()
            .envs(kept)
            .envs(QUIET)
            .env("PATH", env::join_paths(&self.path).ok()?)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .ok()?;
        let (sender, receiver) = mpsc::channel();
        if let Some(output) = child.stdout.take() {
            thread::spawn(move || {
                let mut text = String::new();
                sender.send(
                    output
                        .take(MAX_OUTPUT)
                        .read_to_string(&mut text)
                        .map(|_| text),
                )
            });
        }
        let answer = receiver.recv_timeout(TIMEOUT);
        if answer.is_err() {
            let _ = child.kill();
        }
        let succeeded = child.wait().ok()?.success();
        answer.ok()?.ok().filter(|_| succeeded)
    }

    pub fn variable(&self, name: &str) -> Option<String> {
        self.context.variable(name)?.to_str().map(String::from)
    }

    /// The path in a variable, or else one below the home directory.
    pub fn path_from(&self, variable: &str, default: &str) -> Option<PathBuf> {
        let set = self.context.variable(variable).map(PathBuf::from);
        set.or_else(|| self.in_home(default))
    }

    pub fn in_home(&self, path: &str) -> Option<PathBuf> {
        Some(self.context.home.as_ref()?.join(path))
    }
}

/// A file's text, or an empty string if it is missing or unreadable.
pub(super) fn text_of(file: Option<PathBuf>) -> String {
    let bytes = file
        .filter(|file| file.is_file())
        .and_then(|file| std::fs::read(file).ok());
    fence_core::policy::decode(&bytes.unwrap_or_default()).unwrap_or_default()
}

fn is_outside(path: &Path, project: &Path) -> bool {
    // In a container the current directory is often `/`. Do not treat that as a project.
    let is_inside = |path: &Path| project.parent().is_some() && path.starts_with(project);
    path.is_absolute()
        && !is_inside(path)
        && path.canonicalize().is_ok_and(|real| !is_inside(&real))
}
