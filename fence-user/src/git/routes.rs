//! The settings that lead the job's git to the routes of `repos`, as they travel in its environment.
//!
//! Some programs drop or replace [`PARAMETERS`] before they run git, as pre-commit and Claude Code's sandbox
//! do. So the job has the settings in a second variable too, from which the git check puts them back.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;
use std::process::Command;

use bstr::ByteSlice;
use serde::{Deserialize, Serialize};

/// `git -c` sets this. Unlike `GIT_CONFIG_KEY_0`, it survives agents that drop every variable with KEY in
/// its name.
pub const PARAMETERS: &str = "GIT_CONFIG_PARAMETERS";

#[derive(Serialize, Deserialize)]
pub struct GitRoutes {
    /// Both are in the form of [`PARAMETERS`].
    rewriting: String,
    without_proxy: String,
    /// The network namespace whose loopback has the routes.
    network: Option<PathBuf>,
}

impl GitRoutes {
    pub const VARIABLE: &str = "FENCE_GIT_ROUTES";

    pub fn new(
        rewriting: impl Iterator<Item = (String, String)>,
        without_proxy: impl Iterator<Item = (String, String)>,
    ) -> Self {
        Self {
            rewriting: quoted(rewriting),
            without_proxy: quoted(without_proxy),
            network: own_network(),
        }
    }

    /// Those in this process's environment.
    pub fn inherited() -> Option<Self> {
        serde_json::from_str(&std::env::var(Self::VARIABLE).ok()?).ok()
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }

    /// A value for [`PARAMETERS`]: `own`, and then these settings.
    pub fn added_to(&self, own: Option<&OsStr>) -> OsString {
        joined(
            own.unwrap_or_default(),
            &[&self.rewriting, &self.without_proxy],
        )
    }

    /// Has `git` use the routes, whatever this process's [`PARAMETERS`] are.
    pub fn lead(&self, git: &mut Command) {
        let others = self.other_parameters();
        if own_network().is_none_or(|own| Some(own) == self.network) {
            git.env(PARAMETERS, self.added_to(Some(&others)));
            return;
        }
        // In a sandbox with a loopback of its own, only the sandbox's proxy can reach the routes.
        git.env(PARAMETERS, joined(&others, &[&self.rewriting]));
        git.env_remove("no_proxy").env_remove("NO_PROXY");
    }

    /// Has `git` show the URLs as the user has them.
    pub fn leave_out(&self, git: &mut Command) {
        git.env(PARAMETERS, self.other_parameters());
    }

    fn other_parameters(&self) -> OsString {
        let all = std::env::var_os(PARAMETERS).unwrap_or_default();
        let others = all
            .as_bytes()
            .replace(&self.rewriting, "")
            .replace(&self.without_proxy, "");
        OsString::from_vec(others.trim_ascii().into())
    }
}

fn quoted(settings: impl Iterator<Item = (String, String)>) -> String {
    let quoted = settings
        .map(|(key, value)| format!("'{}'", format!("{key}={value}").replace('\'', r"'\''")));
    Vec::from_iter(quoted).join(" ")
}

/// git refuses a value that starts with a space.
fn joined(first: &OsStr, more: &[&str]) -> OsString {
    let parts = std::iter::once(first).chain(more.iter().map(OsStr::new));
    Vec::from_iter(parts.filter(|it| !it.is_empty())).join(OsStr::new(" "))
}

fn own_network() -> Option<PathBuf> {
    std::fs::read_link("/proc/self/ns/net").ok()
}
