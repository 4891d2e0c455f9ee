//! Codex does not read `OPENAI_BASE_URL`, so under a route it gets the URL on its command line. In the
//! jail, fence stands first on `PATH` as `codex`, and adds the option.

use std::env::{join_paths, split_paths};
use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use fence_core::policy::{Context, Policy};
use fence_wire::mount_plan::Action;

use crate::os::executable::is_executable;
use crate::os::streams::warn;

pub const WRAPPER: &str = "/run/fence/bin/codex";
const NAME: &str = "codex";
const URL_VARIABLE: &str = "OPENAI_BASE_URL";
const NOT_FOUND: u8 = 127;

pub struct Wrapper {
    program: PathBuf,
}

impl Wrapper {
    /// `None` unless the policy has a route for Codex, and Codex is on `PATH`.
    pub fn find(policy: &Policy, context: &Context) -> Option<Self> {
        let path = context.variable("PATH").filter(|_| is_routed(policy))?;
        real_program(path)?;
        Some(Self {
            // Under `--user`, fence may be a file that only root can execute.
            program: std::env::current_exe()
                .ok()
                .filter(|own| is_executable(own))?,
        })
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
    if let Some((_, url)) = url.filter(|_| is_by_path && is_routed(policy)) {
        command.splice(1..1, option(url));
    }
}

/// Returns `None` unless this program was executed as the wrapper.
pub fn run_if_codex() -> Option<ExitCode> {
    std::env::current_exe()
        .ok()
        .filter(|own| own == Path::new(WRAPPER))?;
    let url = std::env::var_os(URL_VARIABLE);
    let error = match std::env::var_os("PATH").and_then(|path| real_program(&path)) {
        Some(program) => Command::new(program)
            .args(url.iter().flat_map(|url| option(url)))
            .args(std::env::args_os().skip(1))
            .exec(),
        None => std::io::ErrorKind::NotFound.into(),
    };
    warn(&format!("cannot run codex: {error}"));
    Some(NOT_FOUND.into())
}

fn is_routed(policy: &Policy) -> bool {
    policy.routes().has_url_in(URL_VARIABLE)
}

fn option(url: &OsStr) -> [OsString; 2] {
    let setting = [OsStr::new("openai_base_url"), url].join(OsStr::new("="));
    ["--config".into(), setting]
}

fn real_program(path: &OsStr) -> Option<PathBuf> {
    let mut programs = split_paths(path).map(|directory| directory.join(NAME));
    programs.find(|program| program != Path::new(WRAPPER) && is_executable(program))
}
