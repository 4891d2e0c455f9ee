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
    /// The same.
    pub agent_settings: BTreeMap<String, Vec<Location>>,
    #[serde(rename = "service")]
    pub services: BTreeMap<String, Service>,
    pub formats: BTreeMap<Format, Vec<Location>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Service {
    hosts: Vec<HostNames>,
    except: Vec<HostNames>,
    domains: Vec<String>,
    pub(super) base_urls: Vec<String>,
    pub(super) settings: BTreeMap<String, Vec<Location>>,
    pub(super) agents: Vec<String>,
    providers: Vec<String>,
    pub(super) variables: Vec<String>,
    pub files: Vec<Location>,
}

/// How a file mixes settings with credentials, or holds those of several hosts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Format {
    /// JSON, TOML or `.env` with the keys of MCP servers or model providers.
    AgentSettings,
    AwsConfig,
    Bundler,
    Cargo,
    GitConfig,
    GitCredentials,
    Gradle,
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
struct HostNames(Target);

impl Table {
    pub(super) fn service_of_variable(&self, name: &str) -> Option<&Service> {
        // Most keys in an agent's settings are plainly no variable.
        if !name.contains('_') {
            return None;
        }
        let mut services = self.services.values();
        services.find(|service| service.variables.iter().any(|it| it == name))
    }

    /// The name of the service that an agent's settings call `provider`.
    pub(super) fn service_of_provider(&self, provider: &str) -> Option<&str> {
        let mut services = self.services.iter();
        let (name, _) =
            services.find(|(_, it)| it.providers.iter().any(|name| name == provider))?;
        Some(name)
    }
}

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

impl TryFrom<String> for HostNames {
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
    fn each_variable_leads_to_its_service() {
        for service in TABLE.services.values() {
            for name in &service.variables {
                assert!(
                    std::ptr::eq(TABLE.service_of_variable(name).unwrap(), service),
                    "{name}"
                );
            }
        }
    }

    #[test]
    fn the_table_names_only_agents_that_have_a_preset() {
        let of_services = TABLE.services.values().flat_map(|service| &service.agents);
        for name in of_services
            .chain(TABLE.agents.keys())
            .chain(TABLE.agent_settings.keys())
        {
            assert!(presets::find(name).unwrap().agent.is_some(), "{name}");
        }
    }
}
