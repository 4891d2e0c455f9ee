//! The lists in `policies/state`: which directories are private, and what each entry in them is.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::Result;
use fence_core::policy::{Context, Policy};
use serde::Deserialize;
use wildmatch::WildMatch;

use super::location::Location;
use super::sessions::Layout;
use super::sign_in::{SignInSpec, TokenEndpoint};
use crate::os::directory::Directory;

/// By the name of the agent's preset.
pub static AGENTS: LazyLock<BTreeMap<String, Vec<Spec>>> = LazyLock::new(|| {
    toml::from_str(include_str!("../../../../policies/state/agents.toml"))
        .expect("the built-in table of agents is well formed")
});
const CACHES: &str = include_str!("../../../../policies/state/caches.toml");
const HOME: &str = include_str!("../../../../policies/state/home.toml");

/// Names in which a `*` matches any text.
#[derive(Clone, Default, Deserialize)]
pub struct Names(pub Vec<String>);

/// One directory of which the job gets its own version.
#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Spec {
    pub path: Location,
    /// `None` for an agent's state.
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
    /// The entries of a cache that are no cache.
    #[serde(default)]
    pub settings: Vec<PathBuf>,
    /// The subdirectories of sessions, of which the job gets this project's.
    #[serde(default)]
    pub sessions: BTreeMap<String, Layout>,
    /// The subdirectories that each run has to itself.
    #[serde(default)]
    pub per_run: Vec<String>,
    /// Files that the job sees where the user has none, with their text.
    #[serde(default)]
    pub adds: BTreeMap<String, String>,
    /// For a JSON file and a route's variable, a key that is set to true in the job's copy.
    #[serde(default)]
    pub with_route: BTreeMap<String, BTreeMap<String, String>>,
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
    #[serde(default)]
    pub token_endpoints: Vec<TokenEndpoint>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Cache,
    Empty,
    ReadOnly,
}

/// A setting of the user's, which counts as made if the file at `path` has the text `has`.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
struct Setting {
    path: Location,
    has: String,
}

/// What is state and what is settings in the home.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HomeTable {
    pub state: Names,
    pub settings: Vec<PathBuf>,
    pub config: BaseDirectory,
    pub data: BaseDirectory,
}

/// One of the XDG directories.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BaseDirectory {
    pub path: Location,
    pub settings: Vec<PathBuf>,
    #[serde(default)]
    pub passing: Vec<PathBuf>,
}

pub fn home() -> Result<HomeTable> {
    Ok(toml::from_str(HOME)?)
}

pub fn caches() -> Result<Vec<Spec>> {
    let mut sections: BTreeMap<String, Vec<Spec>> = toml::from_str(CACHES)?;
    Ok(sections.remove("cache").unwrap_or_default())
}

pub fn of_agent(name: &str) -> Vec<Spec> {
    AGENTS.get(name).cloned().unwrap_or_default()
}

pub fn has_agent_with_sandbox(policy: &Policy) -> bool {
    let mut specs = policy.agents().flat_map(of_agent);
    specs.any(|spec| spec.has_sandbox)
}

/// The directories of every agent, whether or not its preset is in use.
pub fn agent_directories(context: &Context) -> Vec<PathBuf> {
    let specs = AGENTS.values().flatten();
    specs
        .filter_map(|spec| spec.path.resolve(context))
        .collect()
}

/// The files that hold each agent's sign-in, by the name of its preset.
pub fn sign_in_files(context: &Context) -> BTreeMap<String, Vec<PathBuf>> {
    let files_of = |spec: &Spec| {
        let directory = spec.path.spelled(context).unwrap_or_default();
        let files = spec.sign_in.iter();
        Vec::from_iter(files.filter_map(|(name, file)| file.user_copy(&directory, name, context)))
    };
    AGENTS
        .iter()
        .map(|(agent, specs)| (agent.clone(), specs.iter().flat_map(files_of).collect()))
        .collect()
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
        let defaults = self
            .defaults
            .iter()
            .filter(|(name, _)| !is_overridden && context.variable(name).is_none())
            .map(|(name, value)| {
                let pieces = Vec::from_iter(value.split("{path}").map(OsStr::new));
                (name.into(), pieces.join(path.as_os_str()))
            });
        let export = self.export.iter().map(|name| (name.into(), (&path).into()));
        defaults.chain(export).collect()
    }
}

impl Setting {
    fn is_made(&self, project: &Path, context: &Context) -> bool {
        let read = |path: &PathBuf| {
            let (directory, name) = Directory::around(path).ok()?;
            directory.read(name).ok()
        };
        let paths = self.path.resolve_up_to(project, context);
        paths
            .iter()
            .filter_map(read)
            .any(|text| String::from_utf8_lossy(&text).contains(&self.has))
    }
}

impl Names {
    pub fn contains(&self, name: &OsStr) -> bool {
        let name = name.to_string_lossy();
        self.0
            .iter()
            .any(|pattern| WildMatch::new(pattern).matches(&name))
    }
}

#[cfg(test)]
mod tests {
    use fence_core::policy::{Host, parse_alone, presets};

    use super::*;

    #[test]
    fn each_token_endpoint_is_on_its_presets_list_and_answers_for_keys_with_a_role() {
        let context = Context::without_files(Default::default());
        let mut checked = 0;
        for preset in presets::ALL {
            let text = format!("presets: [{}]", preset.name);
            let policy = parse_alone(text.as_bytes(), &context).unwrap();
            for spec in of_agent(preset.name) {
                for endpoint in &spec.token_endpoints {
                    let host = Host::parse(&endpoint.host).unwrap();
                    assert!(!policy.listed_ports(&host).is_empty(), "{host}");
                    for key in endpoint.answer.keys() {
                        let path = Vec::from_iter(key.split('.').map(String::from));
                        assert!(
                            spec.sign_in.values().any(|it| it.role(&path).is_some()),
                            "{key}"
                        );
                    }
                    checked += 1;
                }
            }
        }
        assert!(checked > 0);
    }

    #[test]
    fn every_agent_and_no_other_preset_has_state() {
        assert!(!caches().unwrap().is_empty());
        for preset in presets::ALL {
            assert_eq!(
                of_agent(preset.name).is_empty(),
                preset.agent.is_none(),
                "{}",
                preset.name
            );
        }
    }
}
