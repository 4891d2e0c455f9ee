//! Chooses which of the directories in `policies/state/agents.toml` are private in one run.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use fence_core::policy::{Context, Loaded};
use fence_core::printable::shown;

use super::agent;
use super::places::Cache;
use crate::os::resolved_path::ResolvedPath;
use crate::sandbox::agents::spec::{self, Kind, Spec};
use crate::sandbox::plan::file_rules::Grants;
use crate::sandbox::plan::mount_points::{MadeFor, MountPoints};

/// The user's directories that the job gets its own version of, by their real paths.
pub struct Choice<'a> {
    pub(super) loaded: &'a Loaded,
    pub(super) context: &'a Context,
    pub(super) agents: Vec<(PathBuf, Spec)>,
    pub(super) caches: Vec<Cache>,
    /// Those that each run gets empty.
    pub(super) scratch: Vec<PathBuf>,
}

impl<'a> Choice<'a> {
    /// Lists in `mount_points` those that are missing. A cache that `grants` open stays the user's.
    pub fn of(
        loaded: &'a Loaded,
        context: &'a Context,
        grants: &Grants,
        mount_points: &mut MountPoints,
    ) -> Result<Self> {
        let mut choice = Self {
            loaded,
            context,
            agents: Vec::new(),
            caches: Vec::new(),
            scratch: Vec::new(),
        };
        for name in loaded.policy.agents() {
            for spec in spec::of_agent(name) {
                match spec.kind {
                    None => choice
                        .add_state(spec, mount_points)
                        .with_context(|| format!("cannot use the preset {name}"))?,
                    Some(Kind::ReadOnly) => choice.add_if_files_are_missing(&spec, mount_points),
                    Some(Kind::Empty) => choice.add_scratch(&spec, mount_points),
                    Some(Kind::Cache) => choice.add_cache(spec, grants, mount_points),
                }
            }
        }
        Ok(choice)
    }

    /// The user's own settings of the agents. Any of them may be a symlink into the project.
    pub fn executed(&self, mount_points: &MountPoints) -> Vec<PathBuf> {
        let mut paths = Vec::new();
        for (real, spec) in &self.agents {
            paths.extend(agent::executed(real, spec, self.context, mount_points));
        }
        paths
    }

    fn add_state(&mut self, spec: Spec, mount_points: &mut MountPoints) -> Result<()> {
        let real = spec.path.resolve(self.context).context("HOME is not set")?;
        if !self.has_write_rule(&real) {
            mount_points
                .add_directory(&real, MadeFor::AgentState)
                .with_context(|| format!("cannot make {}", shown(&real)))?;
            self.agents.push((real, spec));
        }
        Ok(())
    }

    /// A read-only directory is replaced only to add the files that the agent cannot do without.
    fn add_if_files_are_missing(&mut self, spec: &Spec, mount_points: &MountPoints) {
        for real in spec.path.resolve_up_to(&self.loaded.project, self.context) {
            let is_missing = |name| real.join(name).symlink_metadata().is_err();
            if mount_points.will_be_directory(&real)
                && !self.has_write_rule(&real)
                && spec.adds.keys().any(is_missing)
            {
                self.agents.push((real, spec.clone()));
            }
        }
    }

    fn add_scratch(&mut self, spec: &Spec, mount_points: &mut MountPoints) {
        if let Some(real) = spec.path.resolve_unless_link(self.context)
            && mount_points.add_directory(&real, MadeFor::Optional).is_ok()
        {
            self.scratch.push(real);
        }
    }

    fn add_cache(&mut self, spec: Spec, grants: &Grants, mount_points: &mut MountPoints) {
        let Some(real) = spec.path.resolve(self.context) else {
            return;
        };
        // It is made now, so that the shadow of the agent's directory has a mount point for it.
        if !grants.opens(&real) && mount_points.add_directory(&real, MadeFor::Optional).is_ok() {
            self.caches.push(Cache { real, spec });
        }
    }

    fn has_write_rule(&self, real: &Path) -> bool {
        let mut rules = self.loaded.policy.files().write.iter();
        rules.any(|path| ResolvedPath::of(path).end == real)
    }
}
