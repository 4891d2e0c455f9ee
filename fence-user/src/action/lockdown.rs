//! The lockdown that a step asks for, and that the guard applies.

use std::path::Path;

use crate::record::CiMachine;

/// The guard's sudoers rule, which is there for as long as a lockdown lasts.
pub(super) const SUDOERS_FILE: &str = "/run/fence-lockdown";

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Lockdown {
    /// Take sudo away
    Sudo,
    /// Take sudo and the container engines away
    Full,
}

impl Lockdown {
    /// The programs that cannot work under it.
    pub(super) fn programs(self) -> Vec<&'static str> {
        let clients = CiMachine::engine_clients().filter(|_| self == Self::Full);
        clients.chain(["sudo"]).collect()
    }

    /// Whether an earlier step of this job has taken sudo away.
    pub fn is_in_force() -> bool {
        Path::new(SUDOERS_FILE).exists()
    }
}
