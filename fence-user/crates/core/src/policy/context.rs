//! The user and the directory that a policy is loaded for.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::file_system::{Empty, FileSystem};

/// Everything outside the policy's files that its meaning depends on.
#[derive(Clone)]
pub struct Context {
    pub cwd: PathBuf,
    pub home: Option<PathBuf>,
    /// The home in the user's account, if `HOME` names another.
    pub account_home: Option<PathBuf>,
    pub env: BTreeMap<OsString, OsString>,
    pub uid: u32,
    pub files: &'static (dyn FileSystem + Sync),
    /// Where git fetches from, for the remote with this name of the repository around a directory.
    pub remote_url: fn(&Self, &Path, &str) -> Option<String>,
}

impl Context {
    /// For a policy that is given as bytes, and is about no particular machine.
    pub fn without_files(env: BTreeMap<OsString, OsString>) -> Self {
        Self {
            cwd: "/".into(),
            home: env.get(OsStr::new("HOME")).map(PathBuf::from),
            account_home: None,
            env,
            uid: 0,
            files: &Empty,
            remote_url: |_, _, _| None,
        }
    }

    pub fn homes(&self) -> impl Iterator<Item = &Path> {
        self.home
            .iter()
            .chain(&self.account_home)
            .map(PathBuf::as_path)
    }

    /// Whether `directory` is `/`, the home or above the home. Such a directory holds what decides
    /// how the user's programs run, so it is never a project.
    pub fn is_at_or_above_home(&self, directory: &Path) -> bool {
        let real = |path: &Path| {
            self.files
                .canonicalize(path)
                .unwrap_or_else(|_| path.into())
        };
        let directory = real(directory);
        directory.parent().is_none()
            || self
                .homes()
                .any(|home| home.starts_with(&directory) || real(home).starts_with(&directory))
    }

    /// Where receipts and the trust store are kept.
    pub fn state_dir(&self) -> Option<PathBuf> {
        self.state_dirs().next()
    }

    /// The state directory in use, then the default one if that is another.
    pub(super) fn state_dirs(&self) -> impl Iterator<Item = PathBuf> {
        self.xdg("XDG_STATE_HOME", ".local/state")
    }

    /// The configuration directory in use, then the default one if that is another.
    pub(super) fn config_dirs(&self) -> impl Iterator<Item = PathBuf> {
        self.xdg("XDG_CONFIG_HOME", ".config")
    }

    /// Whether `path` is in a home directory that another user has made inaccessible, as systemd's
    /// `ProtectHome=` does. A directory that the user owns does not count: a job could have changed
    /// its mode to make the next run skip the user's policy.
    pub(super) fn is_in_inaccessible_home(&self, path: &Path) -> bool {
        let Some(home) = self.home.as_ref().filter(|home| path.starts_with(home)) else {
            return false;
        };
        let is_closed = |directory: &Path| {
            let inside = self.files.metadata(&directory.join("."));
            inside.is_err_and(|error| error.kind() == ErrorKind::PermissionDenied)
                && self
                    .files
                    .metadata(directory)
                    .is_ok_and(|it| it.owner != self.uid)
        };
        home.ancestors().any(is_closed)
    }

    /// The value of a variable that is set and not empty.
    pub fn variable(&self, name: &str) -> Option<&OsStr> {
        let value = self.env.get(OsStr::new(name))?;
        (!value.is_empty()).then_some(value)
    }

    /// `text` with the value of each variable that it names and that is set. Maven writes one as
    /// `${env.NAME}`, and npm may write `${NAME?}`.
    pub fn expand_variables(&self, text: &str) -> String {
        let value = |written: &str| {
            let name = written.trim_start_matches("env.").trim_end_matches('?');
            self.variable(name)?.to_str()
        };
        shellexpand::env_with_context_no_errors(text, value).into()
    }

    /// The home that holds fence's own files. root may be started with a user's `HOME`, as in a CI
    /// container. Without capabilities it could not read its files there, and that user could change them.
    fn own_home(&self) -> Option<&Path> {
        let home = self.home.as_deref()?;
        let is_another_users =
            self.uid == 0 && self.files.metadata(home).is_ok_and(|it| it.owner != 0);
        match &self.account_home {
            Some(account_home) if is_another_users => Some(account_home),
            _ => Some(home),
        }
    }

    fn xdg(&self, variable: &str, default: &str) -> impl Iterator<Item = PathBuf> + use<> {
        // A relative value would let the project supply the user's files.
        let set = self
            .variable(variable)
            .map(Path::new)
            .filter(|dir| dir.is_absolute());
        let default = self.own_home().map(|home| home.join(default));
        let default = default.filter(|default| Some(default.as_path()) != set);
        [set.map(PathBuf::from), default]
            .into_iter()
            .flatten()
            .map(|dir| dir.join("fence"))
    }
}
