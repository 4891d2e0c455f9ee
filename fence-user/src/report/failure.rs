//! The closing lines that say how fence may have made a command fail.

use fence_core::policy::{FORGE_URL, FileMode, Loaded};
use fence_core::receipt::{Credentials, Exit, Receipt};

/// How many hidden credentials are named.
const NAMED: usize = 8;
/// The statuses for a command that could not be executed, or was not found.
const NOT_STARTED: [u8; 2] = [126, 127];
/// The signals of a program that gave up by itself.
const CRASHES: [i32; 4] = [libc::SIGABRT, libc::SIGILL, libc::SIGSEGV, libc::SIGTRAP];

/// Where a job could write without a rule.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Writable {
    Anywhere,
    Project,
    CopyOfProject,
    TemporaryOnly,
}

impl Writable {
    pub fn under(loaded: &Loaded) -> Self {
        match loaded.policy.files().mode {
            FileMode::Host => Self::Anywhere,
            FileMode::Workspace if loaded.has_project => Self::Project,
            FileMode::Copy => Self::CopyOfProject,
            _ => Self::TemporaryOnly,
        }
    }
}

/// Returns no line unless the command started and then failed by itself.
pub fn advice(exit: Exit, writable: Writable, receipt: &Receipt) -> Vec<String> {
    if !has_failed(exit) {
        return Vec::new();
    }
    let lines = [
        on_forge(receipt),
        on_writes(writable, receipt),
        on_credentials(&receipt.credentials),
    ];
    lines.into_iter().flatten().collect()
}

/// The same for a command of `fence exec`, whose environment had `credentials`.
pub fn advice_on_exec(exit: Exit, credentials: &Credentials) -> Option<String> {
    if !has_failed(exit) {
        return None;
    }
    on_credentials(credentials)
}

fn has_failed(exit: Exit) -> bool {
    match exit {
        Exit::Code(code) => code != 0 && !NOT_STARTED.contains(&code),
        Exit::Signal(signal) => CRASHES.contains(&signal),
    }
}

/// A client that does not know the route asks for a token, which the job must not be given.
fn on_forge(receipt: &Receipt) -> Option<String> {
    let has_route = receipt.policy.routes.iter().any(|it| it.pull_requests);
    (has_route && receipt.pull_requests.is_empty()).then(|| {
        format!(
            "a pull request needs no token here: use gh for GitHub, glab for GitLab, or any forge's API at ${FORGE_URL}"
        )
    })
}

fn on_writes(writable: Writable, receipt: &Receipt) -> Option<String> {
    let place = match writable {
        Writable::Anywhere => return None,
        Writable::Project => "the project",
        Writable::CopyOfProject => "the copy of the project",
        Writable::TemporaryOnly => "the temporary directory",
    };
    let to_find = if receipt.refused_paths.is_empty() {
        "--trace-files finds the path"
    } else {
        "`fence report` shows the path"
    };
    Some(format!(
        "if it needed to write outside {place}, {to_find}, and --write PATH allows it"
    ))
}

fn on_credentials(credentials: &Credentials) -> Option<String> {
    let hidden = &credentials.hidden;
    if hidden.is_empty() {
        return None;
    }
    let mut names = hidden[..hidden.len().min(NAMED)].join(", ");
    if hidden.len() > NAMED {
        names += &format!(" and {} more", hidden.len() - NAMED);
    }
    Some(format!(
        "credentials were hidden in {names}; to give the command one, allow its host, or add --reveal PATH or --pass-env NAME"
    ))
}
