//! Installs the wrapper that gives Codex the URL of its route. [`fence_wire::jail::codex`] says why.

use std::env::{join_paths, split_paths};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use fence_core::policy::{Context, Policy};
use fence_wire::jail::codex::{NAME, URL_VARIABLE, WRAPPER, candidates, url_arguments};
use fence_wire::mount_plan::Action;

use crate::os::executable::is_executable;

pub struct Wrapper {
    program: PathBuf,
}

impl Wrapper {
    /// `None` unless the policy has a route for Codex, and Codex is on `PATH`.
    pub fn find(policy: &Policy, context: &Context) -> Option<Self> {
        let path = context.variable("PATH")?;
        if !is_routed(policy) || !candidates(path).any(|file| is_executable(&file)) {
            return None;
        }
        let program = std::env::current_exe().ok()?;
        // Under `--user`, fence may be a file that only root can execute.
        is_executable(&program).then_some(Self { program })
    }

    pub fn mount(&self) -> Action {
        Action::Bind {
            source: self.program.clone().into(),
            read_only: true,
        }
    }
}

/// `path`, with the wrapper first.
pub fn wrap_path(path: &OsStr) -> OsString {
    let first = Path::new(WRAPPER).parent().map(PathBuf::from);
    join_paths(first.into_iter().chain(split_paths(path))).unwrap_or_else(|_| path.into())
}

/// Adds the option if `command` names Codex by a path, and so would miss the wrapper.
pub fn adapt_command(
    command: &mut Vec<OsString>,
    policy: &Policy,
    environment: &[(OsString, OsString)],
) {
    let is_by_path = command
        .first()
        .is_some_and(|it| it != NAME && Path::new(it).ends_with(NAME));
    let url = environment.iter().find(|(name, _)| name == URL_VARIABLE);
    if is_by_path
        && is_routed(policy)
        && let Some((_, url)) = url
    {
        command.splice(1..1, url_arguments(url));
    }
}

fn is_routed(policy: &Policy) -> bool {
    policy.routes().has_url_in(URL_VARIABLE)
}
