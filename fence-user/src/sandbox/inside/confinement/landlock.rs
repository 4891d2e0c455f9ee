//! Keeps the job from the host's Unix sockets and processes, with the rules that the supervisor chose.

use std::path::Path;

use anyhow::Result;
use fence_wire::jail::restrictions::Landlock;
use fence_wire::jail_paths::SOCKETS;
use landlock::{
    AccessFs, CompatLevel, Compatible, PathBeneath, PathFd, Ruleset, RulesetAttr,
    RulesetCreatedAttr, Scope,
};

pub fn enforce(wanted: &Landlock) -> Result<()> {
    // A kernel that cannot refuse signals can do none of the rest either.
    if !wanted.signals {
        return Ok(());
    }
    let mut ruleset = Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .scope(Scope::Signal)?;
    if wanted.abstract_sockets {
        ruleset = ruleset.scope(Scope::AbstractUnixSocket)?;
    }
    if !wanted.path_sockets {
        ruleset.create()?.restrict_self()?;
        return Ok(());
    }
    // A ruleset that handles any filesystem right also forbids moving files between
    // directories, unless `Refer` is granted.
    let mut rules = ruleset
        .handle_access(AccessFs::ResolveUnix | AccessFs::Refer)?
        .create()?
        .add_rule(PathBeneath::new(PathFd::new("/")?, AccessFs::Refer))?;
    let movable = wanted.movable.iter().map(Path::new);
    for directory in movable.filter(|path| path.is_dir()).flat_map(PathFd::new) {
        rules = rules.add_rule(PathBeneath::new(directory, AccessFs::Refer))?;
    }
    // Skip sockets that cannot be opened: one that the file rules hide stays unreachable.
    let allowed = wanted.allowed_sockets.iter().map(Path::new);
    for socket in allowed.chain([Path::new(SOCKETS)]).flat_map(PathFd::new) {
        rules = rules.add_rule(PathBeneath::new(socket, AccessFs::ResolveUnix))?;
    }
    rules.restrict_self()?;
    Ok(())
}
