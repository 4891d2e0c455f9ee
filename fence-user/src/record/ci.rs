//! What the record of a CI job knows of its machine: which activity is the machine's own, and which
//! programs the lockdown has taken away.

use fence_common::engines::EngineFacts;
use fence_core::receipt::{Attempt, Kind, Origin};

/// The services that do what a step tells them to, by the start of their names.
const ACTING_FOR_STEPS: [&str; 9] = [
    "atd.",
    "buildkit",
    "containerd.",
    "cron.",
    "crond.",
    "docker.",
    "podman",
    "run-",
    "user@",
];
/// Docker looks this up as it starts and logs in, and connects to other names.
const DOCKERS_OWN_LOOKUP: &str = "docker.io";

pub struct CiMachine {
    /// Where the runner is, and with it the steps.
    pub runner: Origin,
    /// The names of the programs that cannot work under the lockdown.
    pub taken: Vec<&'static str>,
}

impl CiMachine {
    /// The clients of the engines whose sockets a full lockdown closes.
    pub fn engine_clients() -> impl Iterator<Item = &'static str> {
        // Podman works without its socket, for a user who is not root.
        EngineFacts::all()
            .filter_map(|engine| engine.client)
            .filter(|&client| client != "podman")
    }

    /// Whether the machine would have done this with no job, as when snapd asks for updates.
    pub(super) fn is_background(&self, origin: &Origin, attempt: Option<&Attempt>) -> bool {
        let Some(unit) = origin.outermost_unit() else {
            return false;
        };
        let is_dockers_own =
            |it: &Attempt| it.kind == Kind::Dns && it.host.as_deref() == Some(DOCKERS_OWN_LOOKUP);
        if unit == "docker.service" && attempt.is_some_and(is_dockers_own) {
            return true;
        }
        unit.ends_with(".service")
            && Some(unit) != self.runner.outermost_unit()
            && !ACTING_FOR_STEPS.iter().any(|start| unit.starts_with(start))
    }

    /// The program that the lockdown has taken, if `arguments` run one. Each ends in a NUL.
    pub(super) fn taken_program(&self, arguments: &[u8]) -> Option<&'static str> {
        let path = arguments.split(|&byte| byte == 0).next()?;
        let name = path.rsplit(|&byte| byte == b'/').next()?;
        self.taken
            .iter()
            .copied()
            .find(|taken| taken.as_bytes() == name)
    }
}
