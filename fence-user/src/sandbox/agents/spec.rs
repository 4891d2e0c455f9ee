//! The lists in `policies/state`: which directories are private, and what each entry in them is.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use anyhow::Result;
use fence_core::policy::{Context, Policy};
use serde::Deserialize;

use super::account::Role;
use super::sessions::Layout;
use crate::os::directory::Directory;
use crate::os::resolved_path::ResolvedPath;

const AGENTS: &str = include_str!("../../../../policies/state/agents.toml");
const CACHES: &str = include_str!("../../../../policies/state/caches.toml");

/// A path that is absolute or starts with `~`, `.` or a variable. The first one whose variable is set counts.
#[derive(Clone, Deserialize)]
pub struct Location(Vec<String>);

/// Names in which one `*` matches any text.
#[derive(Clone, Default, Deserialize)]
pub struct Names(pub Vec<String>);

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Spec {
    pub path: Location,
    pub kind: Option<Kind>,
    /// Whether the agent runs commands in a sandbox of its own, for which it mounts.
    #[serde(default)]
    has_sandbox: bool,
    /// The entries that belong to the job alone. It does not see the user's.
    #[serde(default)]
    pub own: Names,
    /// A missing cache is made only if one of these programs is installed, or is in the project.
    #[serde(default)]
    pub tools: Vec<String>,
    /// The subdirectories of sessions, of which the job gets this project's.
    #[serde(default)]
    pub sessions: BTreeMap<String, Layout>,
    /// The subdirectories that each run has to itself.
    #[serde(default)]
    pub per_run: Vec<String>,
    /// Files that the job sees where the user has none, with their text.
    #[serde(default)]
    pub adds: BTreeMap<String, String>,
    /// A variable that is set to this directory for the job.
    export: Option<String>,
    /// Variables for the job, unless the user has set them.
    #[serde(default)]
    defaults: BTreeMap<String, String>,
    /// Settings that the defaults must not override.
    #[serde(default)]
    unless: Vec<Setting>,
    #[serde(default)]
    pub sign_in: BTreeMap<String, SignInSpec>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Cache,
    Empty,
    ReadOnly,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
struct Setting {
    path: Location,
    has: String,
}

/// A JSON file of which some keys go back to the user's copy.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SignInSpec {
    /// The user's copy, if that is not in the same directory.
    path: Option<Location>,
    pub keys: Keys,
    /// Those of `keys` that have each [`Role`].
    #[serde(default)]
    account: Keys,
    #[serde(default)]
    tokens: Keys,
    #[serde(default)]
    fixed: Keys,
    /// The key under which each project has its settings, by its directory.
    pub by_project: Option<String>,
    /// For a route's variable, a key that is set to true in the job's copy.
    #[serde(default)]
    pub with_route: BTreeMap<String, String>,
}

/// Dotted paths in a JSON file, each with all that is below it. `*` matches one plain key.
#[derive(Clone, Default, Deserialize)]
pub struct Keys(pub Vec<String>);

pub fn caches() -> Result<Vec<Spec>> {
    section(CACHES, "cache")
}

pub fn of_agent(name: &str) -> Result<Vec<Spec>> {
    section(AGENTS, name)
}

pub fn has_agent_with_sandbox(policy: &Policy) -> Result<bool> {
    for name in policy.agents() {
        if of_agent(name)?.iter().any(|spec| spec.has_sandbox) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The directories of every agent, whether or not its preset is in use.
pub fn agent_directories(context: &Context) -> Result<Vec<PathBuf>> {
    let sections: BTreeMap<String, Vec<Spec>> = toml::from_str(AGENTS)?;
    let specs = sections.into_values().flatten();
    Ok(specs
        .filter_map(|spec| spec.path.resolve(context))
        .collect())
}

/// The files that hold each agent's sign-in, by the name of its preset.
pub fn sign_in_files(context: &Context) -> Result<BTreeMap<String, Vec<PathBuf>>> {
    let files_of = |spec: &Spec| {
        let directory = spec.path.spelled(context).unwrap_or_default();
        let files = spec.sign_in.iter();
        Vec::from_iter(files.filter_map(|(name, file)| file.user_copy(&directory, name, context)))
    };
    let sections: BTreeMap<String, Vec<Spec>> = toml::from_str(AGENTS)?;
    let files = sections.into_iter();
    Ok(files
        .map(|(agent, specs)| (agent, specs.iter().flat_map(files_of).collect()))
        .collect())
}

fn section(text: &str, name: &str) -> Result<Vec<Spec>> {
    let mut sections: BTreeMap<String, Vec<Spec>> = toml::from_str(text)?;
    Ok(sections.remove(name).unwrap_or_default())
}

impl Spec {
    /// Whether the entry `name` is data, of which the job never sees the user's version.
    pub fn is_data(&self, name: &OsStr) -> bool {
        let mut directories = self.sessions.keys().chain(&self.per_run);
        self.own.contains(name) || directories.any(|directory| name == &**directory)
    }

    /// The variables to set for the job.
    pub fn variables(&self, project: &Path, context: &Context) -> Vec<(OsString, OsString)> {
        let path = self.path.spelled(context).unwrap_or_default();
        let is_overridden = self
            .unless
            .iter()
            .any(|setting| setting.is_made(project, context));
        let defaults = (self.defaults.iter())
            .filter(|(name, _)| !is_overridden && context.variable(name).is_none())
            .map(|(name, value)| {
                let pieces = Vec::from_iter(value.split("{path}").map(OsStr::new));
                (name.into(), pieces.join(path.as_os_str()))
            });
        let export = self.export.iter().map(|name| (name.into(), (&path).into()));
        defaults.chain(export).collect()
    }
}

impl Keys {
    pub fn matches(&self, path: &[String]) -> bool {
        let is_plain = |key: &str| {
            key.bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        };
        self.0.iter().any(|listed| {
            let mut keys = path.iter();
            (listed.split('.')).all(|part| {
                keys.next()
                    .is_some_and(|key| key == part || part == "*" && is_plain(key))
            })
        })
    }

    pub fn start_with_any_name(&self) -> bool {
        self.0.iter().any(|listed| listed.starts_with("*."))
    }
}

impl SignInSpec {
    pub fn role(&self, path: &[String]) -> Option<Role> {
        let roles = [
            (&self.account, Role::Account),
            (&self.tokens, Role::Token),
            (&self.fixed, Role::Fixed),
        ];
        let found = roles.into_iter().find(|(keys, _)| keys.matches(path));
        found.map(|(_, role)| role)
    }

    /// Where the user has the file `name` of the directory `real`.
    pub fn user_copy(&self, real: &Path, name: &str, context: &Context) -> Option<PathBuf> {
        (self.path.as_ref()).map_or(Some(real.join(name)), |path| path.spelled(context))
    }
}

impl Setting {
    fn is_made(&self, project: &Path, context: &Context) -> bool {
        let read = |path: &PathBuf| {
            let (directory, name) = Directory::around(path).ok()?;
            directory.read(name).ok()
        };
        let paths = self.path.resolve_up_to(project, context);
        (paths.iter().filter_map(read))
            .any(|text| String::from_utf8_lossy(&text).contains(&self.has))
    }
}

impl Location {
    /// As the user's programs spell it.
    fn spelled(&self, context: &Context) -> Option<PathBuf> {
        self.0.iter().find_map(|written| {
            let written = written.replace("{uid}", &context.uid.to_string());
            let (start, rest) = written.split_once('/').unwrap_or((&written, ""));
            let start = match start {
                "" => Path::new("/"),
                "." => &context.cwd,
                "~" => context.home.as_deref()?,
                _ => Path::new(context.variable(start.strip_prefix('$')?)?),
            };
            Some(start.iter().chain(Path::new(rest)).collect())
                .filter(|path: &PathBuf| path.is_absolute())
        })
    }

    /// With no symlink in it. It need not exist.
    pub fn resolve(&self, context: &Context) -> Option<PathBuf> {
        Some(ResolvedPath::of(&self.spelled(context)?).end)
    }

    /// One path for each directory from the current one up to `project`, without repeats.
    pub fn resolve_up_to(&self, project: &Path, context: &Context) -> BTreeSet<PathBuf> {
        let inside = (context.cwd.ancestors()).take_while(|above| above.starts_with(project));
        let at = |cwd: &Path| Context {
            cwd: cwd.into(),
            ..context.clone()
        };
        (inside.chain([project]))
            .filter_map(|cwd| self.resolve(&at(cwd)))
            .collect()
    }

    /// Like [`Self::resolve`], but `None` for a symlink: in `/tmp`, anyone may have put one there.
    pub fn resolve_unless_link(&self, context: &Context) -> Option<PathBuf> {
        self.resolve(context)
            .filter(|_| self.spelled(context).is_some_and(|path| !path.is_symlink()))
    }
}

impl Names {
    pub fn contains(&self, name: &OsStr) -> bool {
        let name = name.to_string_lossy();
        self.0.iter().any(|pattern| match pattern.split_once('*') {
            Some((start, end)) => name
                .strip_prefix(start)
                .is_some_and(|rest| rest.ends_with(end)),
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
            assert_eq!(
                of_agent(preset.name).unwrap().is_empty(),
                preset.agent.is_none(),
                "{}",
                preset.name
            );
        }
    }
}
