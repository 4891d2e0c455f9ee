//! Chooses the job's Landlock rules, and whether it can mount.

use std::ffi::OsString;
use std::path::Path;

use anyhow::Result;
use fence_core::policy::{Policy, SocketRule};
use fence_core::warning::Warning;
use fence_wire::jail::restrictions::{Landlock, Mounting};
use fence_wire::mount_plan::Setup;

use crate::sandbox::agents;

/// The versions of Landlock's ABI that added each feature.
const SCOPES_SINCE: u32 = 6;
const PATH_SOCKETS_SINCE: u32 = 9;

/// As much of `policy` as this kernel's Landlock can enforce.
pub fn choose_landlock(policy: &Policy) -> Landlock {
    let abi = fence_sys::mount::landlock_abi();
    let closes_sockets = !policy.all_sockets();
    let mut allowed_sockets = Vec::new();
    let mut lists_abstract_socket = false;
    for rule in policy.sockets() {
        match rule {
            SocketRule::Path(path) if path.exists() => allowed_sockets.push(path.into()),
            SocketRule::Path(_) => {}
            SocketRule::Abstract(_) => lists_abstract_socket = true,
        }
    }
    Landlock {
        signals: abi >= SCOPES_SINCE,
        // Landlock's scope allows no exceptions, so it is unusable if an abstract socket is listed.
        abstract_sockets: closes_sockets && abi >= SCOPES_SINCE && !lists_abstract_socket,
        // A ruleset that handles any filesystem right forbids mounting, which `nested` needs.
        path_sockets: closes_sockets && abi >= PATH_SOCKETS_SINCE && !policy.nested(),
        allowed_sockets,
        movable: Vec::new(),
    }
}

/// Adds to `warnings` if an agent's sandbox will not work.
pub fn choose_mounting(
    policy: &Policy,
    landlock: &Landlock,
    warnings: &mut Vec<Warning>,
) -> Result<Mounting> {
    if policy.nested() {
        return Ok(Mounting::Direct);
    }
    if !agents::has_agent_with_sandbox(policy) {
        return Ok(Mounting::Refused);
    }
    if !landlock.path_sockets {
        return Ok(Mounting::Direct);
    }
    // Landlock would allow any socket that the job mounted below an allowed directory.
    let is_directory = |path: &OsString| Path::new(path).is_dir();
    if landlock.allowed_sockets.iter().any(is_directory) {
        warnings.push(Warning::Notice("the agent's own sandbox cannot start while `allow_sockets` names a directory; name the sockets in it".into()));
        return Ok(Mounting::Refused);
    }
    Ok(Mounting::Served)
}

/// Lets files be moved between directories in a sandbox that has a root of its own, where the rule
/// for `/` is not found. It covers what the job can write, and the directory that it starts in.
pub fn allow_moves_in_sandboxes(landlock: &mut Landlock, setup: &Setup) {
    for (path, action) in &setup.plan.steps {
        if action.is_writable() {
            landlock.movable.push(path.clone());
        }
    }
    landlock.movable.push(setup.directory.clone());
}
