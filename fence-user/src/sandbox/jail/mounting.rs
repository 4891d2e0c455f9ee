//! Whether a job can build sandboxes of its own, as bubblewrap does.
//!
//! The kernel keeps a protected path in place only while it is a mount point in the caller's own
//! namespace, and a sandbox unmounts what it does not need. So where mounting is possible, the helper
//! leaves a copy of the jail's mounts beneath the job's root, where nothing can unmount it.

use fence_core::policy::Policy;
use serde::{Deserialize, Serialize};

use super::landlock::Landlock;
use crate::sandbox::workspace;

/// Whether the job can mount, in namespaces that it makes.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Mounting {
    Refused,
    /// The job makes the calls itself, since Landlock does not guard pathname sockets.
    Direct,
    /// The mount server makes them.
    Served,
}

impl Mounting {
    /// Adds to `notices` if an agent's sandbox will not work.
    pub fn choose(
        policy: &Policy,
        landlock: &Landlock,
        notices: &mut Vec<String>,
    ) -> anyhow::Result<Self> {
        if policy.nested() {
            return Ok(Self::Direct);
        }
        if !workspace::has_agent_with_sandbox(policy)? {
            return Ok(Self::Refused);
        }
        if !landlock.path_sockets {
            return Ok(Self::Direct);
        }
        // Landlock would open whatever the job mounted below that directory.
        if landlock.lists_a_directory() {
            notices.push(
                "the agent's own sandbox cannot start while `allow_sockets` names a directory; name the sockets in it".into(),
            );
            return Ok(Self::Refused);
        }
        Ok(Self::Served)
    }

    pub fn is_possible(self) -> bool {
        self != Self::Refused
    }
}
