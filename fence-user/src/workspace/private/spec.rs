//! The lists in `policies/state`: which directories are private, and what each entry in them is.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use anyhow::Result;
use fence_core::policy::Context;
use serde::Deserialize;

use crate::os::resolved_path::ResolvedPath;

const AGENTS: &str = include_str!("../../../../policies/state/agents.toml");
const CACHES: &str = include_str!("../../../../policies/state/caches.toml");

/// A path that starts with `~` or with a variable. The first one whose variable is set counts.
#[derive(Deserialize)]
pub struct Location(Vec<String>);

/// Names in which one `*` matches any text.
#[derive(Default, Deserialize)]
pub struct Names(pub Vec<String>);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Spec {
    pub path: Location,
    /// The entries that belong to the job alone. It does not see the user's.
    #[serde(default)]
    pub own: Names,
    /// A missing cache is made only if one of these programs is installed, or is in the project.
    #[serde(default)]
    pub tools: Vec<String>,
    /// The subdirectories that are the user's own, writable.
    #[serde(default)]
    pub shared: Vec<String>,
    /// The subdirectories that each run has to itself.
    #[serde(default)]
    pub per_run: Vec<String>,
    /// A variable that is set to this directory for the job.
    pub export: Option<String>,
    #[serde(default)]
    pub sign_in: BTreeMap<String, SignInSpec>,
}

/// A JSON file of which some keys go back to the user's copy.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SignInSpec {
    /// The user's copy, if that is not in the same directory.
    pub path: Option<Location>,
    /// Dotted paths, each with all that is below it. `*` matches one plain key.
    pub keys: Vec<String>,
}

pub fn caches() -> Result<Vec<Spec>> {
    section(CACHES, "cache")
}

pub fn of_agent(name: &str) -> Result<Vec<Spec>> {
    section(AGENTS, name)
}

fn section(text: &str, name: &str) -> Result<Vec<Spec>> {
    let mut sections: BTreeMap<String, Vec<Spec>> = toml::from_str(text)?;
    Ok(sections.remove(name).unwrap_or_default())
}

impl Location {
    /// As the user's programs spell it.
    pub fn spelled(&self, context: &Context) -> Option<PathBuf> {
        self.0.iter().find_map(|written| {
            let (start, rest) = written.split_once('/').unwrap_or((written, ""));
            let start = match start.strip_prefix('$') {
                Some(name) => Path::new(context.variable(name)?),
                None => context.home.as_deref()?,
            };
            Some(start.iter().chain(Path::new(rest)).collect()).filter(|path: &PathBuf| path.is_absolute())
        })
    }

    /// With no symlink in it. It need not exist.
    pub fn resolve(&self, context: &Context) -> Option<PathBuf> {
        Some(ResolvedPath::of(&self.spelled(context)?).end)
    }
}

impl Names {
    pub fn contains(&self, name: &OsStr) -> bool {
        let name = name.to_string_lossy();
        self.0.iter().any(|pattern| match pattern.split_once('*') {
            Some((start, end)) => name.strip_prefix(start).is_some_and(|rest| rest.ends_with(end)),
            None => *pattern == name,
        })
    }
}

#[cfg(test)]
mod tests {
    use fence_core::policy::presets;

    use super::*;

    #[test]
    fn every_agent_and_no_other_preset_has_state() {
        assert!(!caches().unwrap().is_empty());
        for preset in presets::ALL {
            assert_eq!(of_agent(preset.name).unwrap().is_empty(), preset.agent.is_none(), "{}", preset.name);
        }
    }
}
