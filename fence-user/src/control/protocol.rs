//! What is said on the control socket.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The socket's name is this and the run's id.
pub(super) const PREFIX: &str = "fence/run/";
/// A run that is stopped does not answer.
pub(super) const TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Serialize, Deserialize)]
pub enum Request {
    Describe,
    /// Read the layers again, and say what would change.
    Reread,
    /// Put in force exactly what was last read on this connection.
    Apply,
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
