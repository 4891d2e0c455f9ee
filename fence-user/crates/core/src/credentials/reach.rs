//! Which hosts and services a job may reach, and so may have a credential for.

use std::ffi::OsStr;
use std::sync::Arc;

use super::location::read_text;
use super::table::{Service, TABLE};
use crate::net::Protocol;
use crate::policy::{Context, FileMode, Host, Loaded, Policy, Ports, Rule, Target, Term};
use crate::receipt::Mode;

const SSH_PORT: u16 = 22;

/// A host, as a credential's file or a base URL names it.
#[derive(Clone, Debug, PartialEq)]
pub struct ServiceHost {
    pub host: Host,
    pub port: Option<u16>,
}

/// Reads a variable of the job's caller.
pub(super) type Lookup<'a> = &'a dyn Fn(&str) -> Option<&'a OsStr>;

#[derive(Clone)]
pub struct Reach {
    policy: Arc<Policy>,
    /// Whether every service counts as open: in `host` mode, in an audit, and under an open list.
    is_unlimited: bool,
    /// The servers of `repos`. A credential for one would get round its route, whatever is listed.
    forges: Vec<Host>,
    /// The hosts that the user's files name for a service.
    configured: Vec<(&'static Service, ServiceHost)>,
}

impl ServiceHost {
    /// Reads a URL, or a host with or without a port and a path.
    pub fn parse(text: &str) -> Option<Self> {
        // git's `store` helper escapes the colon before a port.
        let text = text.trim().replace("%3a", ":");
        if let Ok(address) = text.parse::<std::net::IpAddr>() {
            return Some(Self {
                host: address.into(),
                port: None,
            });
        }
        let after_scheme = text.split_once("//").map_or(&*text, |(_, rest)| rest);
        let url = url::Url::parse(&format!("any://{after_scheme}")).ok()?;
        Some(Self {
            host: Host::parse(url.host_str()?)?,
            port: url.port(),
        })
    }
}

impl Reach {
    pub fn new(loaded: &Loaded, mode: Mode, context: &Context) -> Self {
        let policy = Arc::new(loaded.policy.clone());
        let withheld = loaded.withheld_routes();
        let forges = policy
            .routes()
            .forges()
            .into_iter()
            .chain(withheld.forges());
        Self {
            configured: configured_hosts(context),
            forges: forges.map(|server| server.host.clone()).collect(),
            is_unlimited: mode == Mode::Audit
                || policy.files().mode == FileMode::Host
                || policy.allows_every_name(),
            policy,
        }
    }

    pub(super) fn policy(&self) -> &Policy {
        &self.policy
    }

    /// Whether the policy gives the job the variable `name`, whatever it may reach.
    pub(super) fn passes_variable(&self, name: &str) -> bool {
        let patterns = self.policy.passed_env();
        patterns.iter().any(|it| it.matches(OsStr::new(name)))
    }

    /// Whether the job may keep a credential whose host is not known.
    pub(super) fn is_unlimited(&self) -> bool {
        self.is_unlimited
    }

    /// Whether there is no host whose credential the job must not get.
    pub fn opens_everything(&self) -> bool {
        self.is_unlimited && self.forges.is_empty()
    }

    /// Whether the job may have a credential for `to`. One login often serves several hosts of a
    /// service, as for a forge and its API.
    pub fn opens(&self, to: &ServiceHost) -> bool {
        if self.forges.contains(&to.host) {
            return false;
        }
        let target = to.host.name().cloned().map(Target::Name);
        let is_in_open_service = |target: Target| {
            let mut services = TABLE.services.values();
            services.any(|service| service.is_at(&target) && self.lists_a_host_of(service))
        };
        self.is_unlimited || self.lists(to) || target.is_some_and(is_in_open_service)
    }

    /// The same for a URL or a host as a file writes it.
    pub fn opens_url(&self, url: &str) -> bool {
        ServiceHost::parse(url).is_some_and(|to| self.opens(&to))
    }

    pub fn opens_service<'a>(&self, service: &Service, variable: Lookup<'a>) -> bool {
        let mut agents = self.policy.agents();
        if agents.any(|agent| service.agents.iter().any(|name| name == agent)) {
            return true;
        }
        let in_variable = |name: &String| ServiceHost::parse(variable(name)?.to_str()?);
        let mut base_urls = Vec::from_iter(service.base_urls.iter().filter_map(in_variable));
        for (of, to) in &self.configured {
            if std::ptr::eq(*of, service) {
                base_urls.push(to.clone());
            }
        }
        if self.is_routed(service) || base_urls.iter().any(|to| self.forges.contains(&to.host)) {
            return false;
        }
        self.is_unlimited
            || self.lists_a_host_of(service)
            || base_urls.iter().any(|to| self.lists(to))
    }

    /// Whether the job may have the user's private ssh keys. `remotes` gives the project's ssh remotes.
    pub fn opens_ssh(&self, remotes: impl FnOnce() -> Vec<ServiceHost>) -> bool {
        if self.is_unlimited {
            return true;
        }
        let is_for_forge = |rule: &Rule| {
            let mut names = self.forges.iter().filter_map(Host::name);
            names.any(|name| rule.target == Target::Name(name.clone()))
        };
        let names_ssh_port = |rule: &Rule| {
            let named = rule.ports.as_ref();
            named.is_some_and(|ports| ports.contains(Protocol::Tcp, SSH_PORT))
                && self.open_ports(rule).contains(Protocol::Tcp, SSH_PORT)
                && !is_for_forge(rule)
        };
        let is_listed = |remote: ServiceHost| {
            let port = remote.port.or(Some(SSH_PORT));
            !self.forges.contains(&remote.host) && self.lists(&ServiceHost { port, ..remote })
        };
        self.allow_rules().any(names_ssh_port)
            || self.allow_rules().next().is_some() && remotes().into_iter().any(is_listed)
    }

    /// Whether a rule opens `to` itself.
    pub(super) fn lists(&self, to: &ServiceHost) -> bool {
        let mut open = self.policy.listed_ports(&to.host);
        open = open.minus(&self.policy.reserved().at(&to.host));
        match to.port {
            Some(port) => open.contains(Protocol::Tcp, port),
            None => !open.is_empty(),
        }
    }

    fn lists_a_host_of(&self, service: &Service) -> bool {
        let opens = |rule: &Rule| service.is_at(&rule.target) && !self.open_ports(rule).is_empty();
        !self.is_routed(service) && self.allow_rules().any(opens)
    }

    fn is_routed(&self, service: &Service) -> bool {
        let mut names = self.forges.iter().filter_map(Host::name);
        names.any(|name| service.is_at(&Target::Name(name.clone())))
    }

    /// What is left of `rule` after deny rules and routes.
    fn open_ports(&self, rule: &Rule) -> Ports {
        let sum = self.policy.sum(&rule.target);
        rule.opens().intersection(&sum.allowed).minus(&sum.denied)
    }

    fn allow_rules(&self) -> impl Iterator<Item = &Rule> {
        self.policy
            .statements()
            .iter()
            .filter_map(|statement| match &statement.term {
                Term::Allow(rule) => Some(rule),
                _ => None,
            })
    }
}

/// The hosts that the user's files name for a service, such as an `endpoint_url` for AWS.
fn configured_hosts(context: &Context) -> Vec<(&'static Service, ServiceHost)> {
    let mut found = Vec::new();
    for service in TABLE.services.values() {
        for (key, locations) in &service.settings {
            for file in locations.iter().flat_map(|it| it.paths(context)) {
                let text = read_text(&file, context);
                for (name, url) in text.lines().filter_map(|line| line.split_once('=')) {
                    if name.trim() == key
                        && let Some(to) = ServiceHost::parse(url)
                    {
                        found.push((service, to));
                    }
                }
            }
        }
    }
    found
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;
    use crate::policy::parse_alone;

    pub fn reach(policy: &str) -> Reach {
        let context = Context::without_files(Default::default());
        let loaded = Loaded {
            policy: parse_alone(policy.as_bytes(), &context).unwrap(),
            ..Loaded::default()
        };
        Reach::new(&loaded, Mode::Enforce, &context)
    }

    fn open_services(policy: &str) -> Vec<&'static str> {
        let reach = reach(policy);
        let open = TABLE
            .services
            .iter()
            .filter(|(_, it)| reach.opens_service(it, &|_| None));
        open.map(|(name, _)| name.as_str()).collect()
    }

    #[test]
    fn a_preset_opens_its_own_services_and_none_that_it_only_downloads_from() {
        for (preset, services) in [
            ("aider", &["anthropic", "openai", "openrouter"][..]),
            ("claude-code", &["anthropic"]),
            ("codex", &["openai"]),
            ("copilot-cli", &["copilot", "github"]),
            ("cursor-agent", &["cursor"]),
            ("gemini-cli", &["gemini", "google-apis"]),
            ("github", &["github"]),
            ("github-actions", &["github-actions"]),
            ("gitlab", &["gitlab"]),
            ("huggingface", &["huggingface"]),
            ("opencode", &["anthropic", "openai", "opencode"]),
        ] {
            assert_eq!(open_services(&format!("presets: [{preset}]")), services);
        }
    }

    #[test]
    fn a_service_is_open_by_a_name_or_a_wildcard_unless_that_is_denied_or_routed() {
        assert_eq!(open_services("allow: [sts.amazonaws.com]"), ["aws"]);
        assert_eq!(open_services("allow: ['*.anthropic.com']"), ["anthropic"]);
        assert_eq!(open_services("allow: [upload.pypi.test]"), ["pypi"]);
        for policy in [
            "allow: [example.com, pypi.example.com, amazonaws.com.example.com]",
            "{ allow: [sts.amazonaws.com], deny: ['*.amazonaws.com'] }",
            "{ presets: [github], repos: [https://github.com/team/app] }",
        ] {
            assert_eq!(open_services(policy), [""; 0], "{policy}");
        }
    }

    #[test]
    fn ssh_keys_need_a_rule_for_port_22_or_a_listed_remote() {
        let remote = || vec![ServiceHost::parse("ssh://git@git.example.com/app").unwrap()];
        for (policy, expected) in [
            ("allow: [example.com:22]", true),
            ("allow: [git.example.com]", true),
            ("presets: [github]", true),
            ("allow: [example.com]", false),
            ("allow: [git.example.com:443]", false),
            ("{ allow: [example.com:22], deny: ['*:22'] }", false),
            (
                "{ presets: [github], repos: [https://github.com/a/b] }",
                false,
            ),
        ] {
            assert_eq!(reach(policy).opens_ssh(remote), expected, "{policy}");
        }
    }
}
