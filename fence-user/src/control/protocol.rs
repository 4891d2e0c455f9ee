//! The messages of the control socket.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The socket's name is this prefix followed by the run's id.
pub(super) const PREFIX: &str = "fence/run/";
/// Limits the wait for a peer that never answers, such as a stopped run.
pub(super) const TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Serialize, Deserialize)]
pub enum Request {
    Describe,
    /// Read the policy files again, and report what would change.
    Reread,
    /// Apply exactly the policy that was last read on this connection.
    Apply,
    /// Fail as `Grant` would, but change nothing.
    CheckGrants(Vec<String>),
    /// Allow these rules for the rest of the run.
    Grant(Vec<String>),
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    Run(Description),
    Changes {
        widened: Vec<String>,
        narrowed: Vec<String>,
        warnings: Vec<String>,
    },
    Applied,
    /// With warnings.
    Grantable(Vec<String>),
    Failed(String),
}

/// What `fence ps` shows of a run.
#[derive(Clone, Serialize, Deserialize)]
pub struct Description {
    pub audit: bool,
    pub attached: bool,
    /// The command, or the cgroup that it is attached to.
    pub subject: String,
}
