//! The action's inputs, and the flags that they stand for. `action.yml` has their defaults.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Result, bail, ensure};

use super::base_branch::BaseBranch;
use crate::action::lockdown::Lockdown;

const NAMES: [&str; 19] = [
    "allow",
    "allow-addresses",
    "allowed-endpoints",
    "audit",
    "baseline",
    "deny",
    "disable-sudo",
    "disable-sudo-and-containers",
    "egress-policy",
    "fail-on-deny",
    "fence-path",
    "files",
    "lockdown",
    "policy",
    "presets",
    "run",
    "token",
    "working-directory",
    "write",
];

/// A step that has one of these came from harden-runner, which takes nothing away unasked.
const HARDEN_RUNNERS: [&str; 4] = [
    "allowed-endpoints",
    "disable-sudo",
    "disable-sudo-and-containers",
    "egress-policy",
];

/// What the runner gives to an action, and not to a `run:` step. With the token, a script could write
/// to the caches that other workflows restore.
const FOR_ACTIONS_ONLY: [&str; 5] = [
    "ACTIONS_CACHE_SERVICE_V2",
    "ACTIONS_CACHE_URL",
    "ACTIONS_RESULTS_URL",
    "ACTIONS_RUNTIME_TOKEN",
    "ACTIONS_RUNTIME_URL",
];

/// The inputs that are lists, each with its flag.
const LISTS: [(&str, &str); 6] = [
    ("presets", "--preset"),
    ("allow", "--allow"),
    ("deny", "--deny"),
    ("allow-addresses", "--allow-address"),
    ("files", "--files"),
    ("write", "--write"),
];

pub struct Inputs {
    pub script: Option<String>,
    pub(super) working_directory: String,
    pub fail_on_deny: bool,
    pub(super) lockdown: Option<Lockdown>,
}

/// The files that the inputs name.
pub struct InputFiles {
    policy: Option<PathBuf>,
    pub baseline: Option<PathBuf>,
}

impl InputFiles {
    /// Saves in `directory` those that are in the repository, from one fetch of the base branch.
    pub fn fetch(directory: &Path) -> Result<Self> {
        let policy = given("policy");
        let baseline = given("baseline");
        let mut files = Self {
            policy: None,
            baseline: baseline.clone().map(PathBuf::from),
        };
        let baseline_in_repository = baseline.filter(|path| Path::new(path).is_relative());
        if policy.is_none() && baseline_in_repository.is_none() {
            return Ok(files);
        }
        let branch = BaseBranch::fetch(&input("token"), directory)?;
        if let Some(path) = baseline_in_repository {
            files.baseline = Some(branch.baseline(&path)?);
        }
        if let Some(path) = policy {
            files.policy = Some(branch.policy(&path)?);
        }
        Ok(files)
    }
}

impl Inputs {
    pub fn read() -> Result<Self> {
        let script = given("run");
        let is_default = script.is_none() && !is_audit()? && !has_harden_runners_inputs();
        let lockdown = lockdown(is_default)?;
        for name in ["files", "write"] {
            ensure!(
                script.is_some() || input(name).is_empty(),
                "the input '{name}' applies only to the script in 'run', which is empty: give one, or remove '{name}'"
            );
        }
        ensure!(
            script.is_none() || lockdown.is_none(),
            "a lockdown is for the whole job: remove 'run', or remove the lockdown, since the script never has sudo"
        );
        Ok(Self {
            script,
            working_directory: input("working-directory"),
            fail_on_deny: is_true("fail-on-deny")?,
            lockdown,
        })
    }
}

fn has_harden_runners_inputs() -> bool {
    HARDEN_RUNNERS.iter().any(|name| given(name).is_some())
}

fn is_audit() -> Result<bool> {
    match input("egress-policy").to_lowercase().as_str() {
        "audit" => Ok(true),
        "block" | "" => is_true("audit"),
        _ => bail!("the input 'egress-policy' must be audit or block"),
    }
}

/// `is_default` says what an empty `lockdown` means.
fn lockdown(is_default: bool) -> Result<Option<Lockdown>> {
    let is_full = is_true("lockdown")? || is_default && given("lockdown").is_none();
    // harden-runner's inputs.
    let takes_containers = is_true("disable-sudo-and-containers")?;
    let takes_sudo = is_true("disable-sudo")?;
    Ok(if is_full || takes_containers {
        Some(Lockdown::Full)
    } else if takes_sudo {
        Some(Lockdown::Sudo)
    } else {
        None
    })
}

/// The flags for the policy. The `allowed-endpoints` input is saved as a file in `directory`.
pub(super) fn policy_flags(files: &InputFiles, directory: &Path) -> Result<Vec<OsString>> {
    let mut flags = Vec::new();
    if is_audit()? {
        flags.push("--audit".into());
    }
    if let Some(file) = &files.policy {
        flags.push(flag("--policy", file));
    }
    let endpoints = given("allowed-endpoints");
    if let Some(endpoints) = &endpoints {
        let file = directory.join("allowed-endpoints");
        fs::write(&file, format!("allowed-endpoints: {endpoints}\n"))?;
        flags.push(flag("--policy", file));
    }
    // harden-runner allows these without being told, so its lists leave them out.
    if endpoints.is_some() || given("egress-policy").is_some() {
        flags.push(flag("--preset", "github-actions"));
        flags.push(flag("--allow", "codeload.github.com:443"));
    }
    for (name, option) in LISTS {
        flags.extend(entries(&input(name)).map(|entry| flag(option, entry)));
    }
    Ok(flags)
}

/// This process's environment as a `run:` step would have it. One of the inputs is a token.
pub(super) fn other_variables() -> impl Iterator<Item = (OsString, OsString)> {
    let is_input = |name: &OsString| NAMES.iter().any(|input| *name == *variable(input));
    let is_for_actions = |name: &OsString| FOR_ACTIONS_ONLY.iter().any(|it| name == it);
    env::vars_os().filter(move |(name, _)| !is_input(name) && !is_for_actions(name))
}

/// `NAME=VALUE` as one argument, so that no value is taken for a flag.
pub(super) fn flag(name: &str, value: impl Into<OsString>) -> OsString {
    OsString::from_iter([name.into(), "=".into(), value.into()])
}

fn variable(name: &str) -> String {
    format!("INPUT_{}", name.to_uppercase())
}

fn input(name: &str) -> String {
    env::var(variable(name)).unwrap_or_default().trim().into()
}

/// The input `name`, unless it is empty.
fn given(name: &str) -> Option<String> {
    Some(input(name)).filter(|value| !value.is_empty())
}

fn is_true(name: &str) -> Result<bool> {
    match input(name).to_lowercase().as_str() {
        "true" => Ok(true),
        "false" | "" => Ok(false),
        _ => bail!("the input '{name}' must be true or false"),
    }
}

/// Entries are separated by white space. A line that starts with `{` is one entry, and `#` starts a comment.
fn entries(text: &str) -> impl Iterator<Item = &str> {
    text.lines().flat_map(|line| {
        let line = line.split('#').next().unwrap_or_default().trim();
        if line.starts_with('{') {
            vec![line]
        } else {
            line.split_whitespace().collect()
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_is_split_at_white_space_but_a_mapping_stays_whole() {
        let text =
            "a.test:443 * $(id)\r\n\n# a comment\n  { host: b.test, ports: [443] } # why\n--audit";
        let expected = [
            "a.test:443",
            "*",
            "$(id)",
            "{ host: b.test, ports: [443] }",
            "--audit",
        ];
        assert_eq!(Vec::from_iter(entries(text)), expected);
    }

    #[test]
    fn the_inputs_are_those_of_action_yml() {
        let action: serde_json::Value =
            serde_saphyr::from_str(include_str!("../../../../action.yml")).unwrap();
        let mut declared = Vec::from_iter(action["inputs"].as_object().unwrap().keys());
        declared.sort();
        assert_eq!(declared, NAMES);
    }
}
