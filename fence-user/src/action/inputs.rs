//! The action's inputs, and the flags that they stand for. `action.yml` has their defaults.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Result, bail, ensure};

use super::base_branch::BaseBranch;
use super::lockdown::Lockdown;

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

impl Inputs {
    pub fn read() -> Result<Self> {
        let lockdown = match (
            is_true("lockdown")? | is_true("disable-sudo-and-containers")?,
            is_true("disable-sudo")?,
        ) {
            (true, _) => Some(Lockdown::Full),
            (false, true) => Some(Lockdown::Sudo),
            (false, false) => None,
        };
        let script = Some(input("run")).filter(|script| !script.is_empty());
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

    /// Where the baseline is, if there is one. One from the repository is saved in `directory`.
    pub fn baseline(directory: &Path) -> Result<Option<PathBuf>> {
        match input("baseline") {
            path if path.is_empty() => Ok(None),
            path if path.starts_with('/') => Ok(Some(path.into())),
            path => BaseBranch::fetch(&input("token"), directory)?
                .baseline(&path)
                .map(Some),
        }
    }

    /// The flags for the policy. Its files are saved in `directory`.
    pub(super) fn policy_flags(&self, directory: &Path) -> Result<Vec<OsString>> {
        let mut flags = Vec::new();
        let is_audit = match input("egress-policy").to_lowercase().as_str() {
            "audit" => true,
            "block" | "" => is_true("audit")?,
            _ => bail!("the input 'egress-policy' must be audit or block"),
        };
        flags.extend(is_audit.then(|| "--audit".into()));
        let (policy, endpoints) = (input("policy"), input("allowed-endpoints"));
        if !policy.is_empty() {
            let file = BaseBranch::fetch(&input("token"), directory)?.policy(&policy)?;
            flags.push(flag("--policy", file));
        }
        if !endpoints.is_empty() {
            let file = directory.join("allowed-endpoints");
            fs::write(&file, format!("allowed-endpoints: {endpoints}\n"))?;
            flags.push(flag("--policy", file));
        }
        // harden-runner allows the Actions service without being told, so its lists leave that out.
        if !endpoints.is_empty() || !input("egress-policy").is_empty() {
            flags.push(flag("--preset", "github-actions"));
        }
        for (name, option) in LISTS {
            flags.extend(entries(&input(name)).map(|entry| flag(option, entry)));
        }
        Ok(flags)
    }
}

/// This process's environment, without the inputs. One of them is the token.
pub(super) fn other_variables() -> impl Iterator<Item = (OsString, OsString)> {
    env::vars_os().filter(|(name, _)| NAMES.iter().all(|input| *name != *variable(input)))
}

/// With `=`, so that no value is taken for a flag.
pub(super) fn flag(name: &str, value: impl Into<OsString>) -> OsString {
    OsString::from_iter([name.into(), "=".into(), value.into()])
}

fn variable(name: &str) -> String {
    format!("INPUT_{}", name.to_uppercase())
}

fn input(name: &str) -> String {
    env::var(variable(name)).unwrap_or_default().trim().into()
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
        match line.starts_with('{') {
            true => vec![line],
            false => line.split_whitespace().collect(),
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
            serde_saphyr::from_str(include_str!("../../../action.yml")).unwrap();
        let mut declared = Vec::from_iter(action["inputs"].as_object().unwrap().keys());
        declared.sort();
        assert_eq!(declared, NAMES);
    }
}
