//! Runs the system's tools to read the user's settings.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use fence_core::policy::Context;

use crate::os::tool;

/// URLs, each with the setting that it comes from.
pub type Urls = Vec<(String, String)>;

const TIMEOUT: Duration = Duration::from_secs(20);
const MAX_OUTPUT: u64 = 1 << 20;

/// The variables that choose a registry.
const SETTINGS: [&str; 4] = ["GOENV", "GOPROXY", "NPM_CONFIG_*", "npm_config_*"];

/// Settings that keep a tool from going to the network or leaving files.
const QUIET: [(&str, &str); 4] = [
    ("COREPACK_ENABLE_NETWORK", "0"),
    ("GOTOOLCHAIN", "local"),
    ("npm_config_logs_max", "0"),
    ("npm_config_update_notifier", "false"),
];

/// The user's settings, and the system's programs.
pub(super) struct UserTools<'a> {
    pub project: &'a Path,
    pub context: &'a Context,
}

impl UserTools<'_> {
    /// What a program prints when run in `/`; none if it is missing, fails or takes too long.
    pub fn output_of(&self, program: &str, arguments: &[&str]) -> Option<String> {
        self.output_with(program, arguments, &[])
    }

    /// Like [`Self::output_of`], for a program that also needs these `variables` of the user's.
    pub fn output_with(
        &self,
        program: &str,
        arguments: &[&str],
        variables: &[&str],
    ) -> Option<String> {
        let settings = [&SETTINGS, variables].concat();
        let mut command = tool::command(program, &settings, self.project, self.context).ok()?;
        let mut child = command.args(arguments).envs(QUIET).spawn().ok()?;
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
