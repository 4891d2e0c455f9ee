//! Keeps the job from the host's Unix sockets and processes, as far as this kernel's Landlock can.

use std::ffi::OsString;
use std::path::Path;

use anyhow::Result;
use fence_core::policy::{Policy, SocketRule};
use fence_wire::mount_plan::Setup;
use landlock::{
    AccessFs, CompatLevel, Compatible, PathBeneath, PathFd, Ruleset, RulesetAttr,
    RulesetCreatedAttr, Scope,
};
use serde::{Deserialize, Serialize};

const SCOPES_SINCE: u32 = 6;
const PATH_SOCKETS_SINCE: u32 = 9;

/// What Landlock is to enforce. All of it must succeed, since the receipt will say that it did.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Landlock {
    signals: bool,
    pub abstract_sockets: bool,
    pub path_sockets: bool,
    listed: Vec<OsString>,
    /// Directories that get the same right to move files as `/`.
    movable: Vec<OsString>,
}

impl Landlock {
    pub fn for_policy(policy: &Policy) -> Self {
        let abi = fence_sys::mount::landlock_abi();
        let path = |rule: &SocketRule| match rule {
            SocketRule::Path(path) => Some(path.clone()),
            SocketRule::Abstract(_) => None,
        };
        let paths: Vec<_> = policy.sockets().iter().filter_map(path).collect();
        let guarded = !policy.all_sockets();
        Self {
            signals: abi >= SCOPES_SINCE,
            // Landlock's scope allows no exceptions, so it is unusable if an abstract socket is
            // listed.
            abstract_sockets: guarded
                && abi >= SCOPES_SINCE
                && paths.len() == policy.sockets().len(),
            // A ruleset that handles any filesystem right forbids mounting, which `nested` needs.
            path_sockets: guarded && abi >= PATH_SOCKETS_SINCE && !policy.nested(),
            listed: paths
                .into_iter()
                .filter(|path| path.exists())
                .map(Into::into)
                .collect(),
            movable: Vec::new(),
        }
    }

    pub(super) fn lists_a_directory(&self) -> bool {
        self.listed.iter().any(|path| Path::new(path).is_dir())
    }

    /// Lets files be moved between directories in a sandbox that has a root of its own, where the rule
    /// for `/` is not found. It covers what the job can write, and the directory that it starts in.
    pub fn allow_moves_in_sandboxes(&mut self, setup: &Setup) {
        let writable = (setup.plan.steps.iter()).filter(|(_, action)| action.is_writable());
        self.movable = writable.map(|(path, _)| path.clone()).collect();
        self.movable.push(setup.directory.clone());
    }

    pub(super) fn enforce(&self) -> Result<()> {
        if !self.signals {
            return Ok(());
        }
        let mut ruleset = Ruleset::default()
            .set_compatibility(CompatLevel::HardRequirement)
            .scope(Scope::Signal)?;
        if self.abstract_sockets {
            ruleset = ruleset.scope(Scope::AbstractUnixSocket)?;
        }
        if !self.path_sockets {
            ruleset.create()?.restrict_self()?;
            return Ok(());
        }
        // A ruleset that handles any filesystem right also forbids moving files between
        // directories, unless `Refer` is granted.
        let mut rules = ruleset
            .handle_access(AccessFs::ResolveUnix | AccessFs::Refer)?
            .create()?
            .add_rule(PathBeneath::new(PathFd::new("/")?, AccessFs::Refer))?;
        let directories = self.movable.iter().filter(|path| Path::new(path).is_dir());
        for directory in directories.flat_map(PathFd::new) {
            rules = rules.add_rule(PathBeneath::new(directory, AccessFs::Refer))?;
        }
        // Skip sockets that cannot be opened: one that the file rules hide stays unreachable.
        let provided = OsString::from(fence_wire::jail_paths::SOCKETS);
        for socket in self.listed.iter().chain([&provided]).flat_map(PathFd::new) {
            rules = rules.add_rule(PathBeneath::new(socket, AccessFs::ResolveUnix))?;
        }
        rules.restrict_self()?;
        Ok(())
    }
}
