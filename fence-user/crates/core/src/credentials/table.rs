//! The table in `policies/credentials.toml`, whose comments explain the fields.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::Deserialize;

use super::location::Location;
use crate::policy::{HostName, Target, parse_rule};

pub static TABLE: LazyLock<Table> = LazyLock::new(|| {
    toml::from_str(include_str!("../../../../../policies/credentials.toml"))
        .expect("the built-in table of credentials is well formed")
});

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Table {
    pub(super) url_variables: Vec<String>,
    pub always_hidden: Vec<Location>,
    pub shared_by_agents: Vec<String>,
    /// By the name of the agent's preset.
    pub agents: BTreeMap<String, Vec<Location>>,
    #[serde(rename = "service")]
    pub services: BTreeMap<String, Service>,
    pub formats: BTreeMap<Format, Vec<Location>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Service {
    hosts: Vec<Names>,
    except: Vec<Names>,
    domains: Vec<String>,
    pub(super) base_urls: Vec<String>,
    pub(super) settings: BTreeMap<String, Vec<Location>>,
    pub(super) agents: Vec<String>,
    pub(super) variables: Vec<String>,
    pub files: Vec<Location>,
}

/// How a file mixes settings with credentials, or holds those of several hosts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Format {
    AwsConfig,
    Bundler,
    Cargo,
    GitConfig,
    GitCredentials,
    /// JSON or YAML in which each credential is under its host's name, or beside its URL.
    KeyedByHost,
    Kubeconfig,
    Maven,
    Netrc,
    Npmrc,
    Pgpass,
    Pypirc,
    /// INI or TOML in which a credential's host is on its line or in its section.
    Sections,
    Terraformrc,
    /// Any text whose only credentials are logins in URLs.
    Urls,
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
struct Names(Target);

impl Service {
    /// Whether `target` has a name of this service.
    pub(super) fn is_at(&self, target: &Target) -> bool {
        if self.except.iter().any(|names| names.0.covers(target)) {
            return false;
        }
        let is_in_domain = |name: &HostName| {
            let label = psl::domain_str(name.as_str()).and_then(|domain| domain.split('.').next());
            label.is_some_and(|label| self.domains.iter().any(|domain| domain == label))
        };
        self.hosts.iter().any(|names| names.0.overlaps(target))
            || !self.domains.is_empty() && target.domain().is_some_and(is_in_domain)
    }
}

impl TryFrom<String> for Names {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let rule = parse_rule(&text).map_err(|error| error.to_string())?;
        Ok(Self(rule.target))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::presets;

    #[test]
    fn the_table_names_only_agents_that_have_a_preset() {
        let of_services = TABLE.services.values().flat_map(|service| &service.agents);
        for name in of_services.chain(TABLE.agents.keys()) {
            assert!(presets::find(name).unwrap().agent.is_some(), "{name}");
        }
    }
}
