//! Converts between a policy and its summary in a receipt.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::error::PolicyError;
use super::merged::Policy;
use super::native::parse_rule;
use super::ports::Ports;
use super::routes::Routes;
use super::rule::Rule;
use super::selector::{OriginTerm, Selector};
use super::statement::{Layer, Origin, Statement, Term};
use super::target::Target;
use super::trust::sha256;

/// The rules in force, each as `--allow` or `--deny` would take it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PolicySummary {
    pub sources: Vec<PolicySource>,
    pub allow: Vec<String>,
    pub deny: Vec<String>,
    /// The presets that some of those rules come from.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub presets: BTreeSet<String>,
    /// The rules for some units and containers, under `fence attach`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub origins: Vec<OriginSummary>,
    /// The ports on which the job accepts clients from the network, each as `--listen` would take it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub listen: Vec<String>,
    /// The servers that the job reaches through `secrets` and `repos`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub routes: Vec<RouteSummary>,
    /// What an untrusted project file would add. Not in force.
    pub proposed: Vec<String>,
    /// Only the managed policy can widen the list.
    #[serde(default)]
    pub locked: bool,
    /// `sha256:` and a hash of the rules above, whatever their order and their files.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub digest: Option<String>,
}

/// The entries of `origins` that have one selector.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct OriginSummary {
    #[serde(flatten)]
    pub selector: Selector,
    pub allow: Vec<String>,
    pub deny: Vec<String>,
    pub audit: bool,
}

impl OriginSummary {
    pub fn all(policy: &Policy) -> Vec<Self> {
        let mut all = BTreeMap::new();
        for (selector, term) in policy.origin_terms() {
            let summary = all.entry(selector).or_insert_with(|| Self {
                selector: selector.clone(),
                allow: Vec::new(),
                deny: Vec::new(),
                audit: false,
            });
            match term {
                OriginTerm::Allow(rule) => summary.allow.push(rule.to_string()),
                OriginTerm::Deny(rule) => summary.deny.push(rule.to_string()),
                OriginTerm::Audit => summary.audit = true,
            }
        }
        all.into_values().collect()
    }

    fn terms(&self) -> impl Iterator<Item = Result<Term, PolicyError>> {
        terms(&self.allow, OriginTerm::Allow)
            .chain(terms(&self.deny, OriginTerm::Deny))
            .chain(self.audit.then_some(Ok(OriginTerm::Audit)))
            .map(|term| Ok(Term::ForOrigin(self.selector.clone(), term?)))
    }
}

/// The variable in which the job gets the URL of the route to a forge with `pull_requests`.
pub const FORGE_URL: &str = "FENCE_FORGE_URL";
pub const ADD_PULL_REQUESTS: &str =
    "add `pull_requests: true` to the repository's entry in `repos` or --repo";

/// Where rules came from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PolicySource {
    pub layer: String,
    pub path: Option<String>,
}

/// One entry of `secrets` or `repos`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RouteSummary {
    pub host: String,
    /// For a secret, the variable in which the job got the route's URL. Null for a repository.
    pub url_env: Option<String>,
    /// For a secret that was skipped, its variable.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unset: Option<String>,
    /// For a repository, where its forge's API is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub api_host: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub pull_requests: bool,
    /// The entry in words.
    pub text: String,
}

impl RouteSummary {
    /// Why a program went past the route to `host`, and what to do. Allowing the host would undo the route.
    fn advice(&self, host: &str) -> String {
        if let Some(name) = &self.unset {
            return format!("export {name} before the run; it was unset, so its route is closed");
        }
        if let Some(name) = &self.url_env {
            return format!(
                "have the program use ${name}; this request took its URL from a setting, a reply or the program itself"
            );
        }
        let of_git = "have the program run the system's git, with no URL rewriting of its own";
        let of_api = if self.pull_requests {
            format!("use gh, glab or ${FORGE_URL}")
        } else {
            ADD_PULL_REQUESTS.into()
        };
        if host == self.host {
            format!("{of_git}; for the forge's API, {of_api}")
        } else {
            of_api
        }
    }

    pub fn all(routes: &Routes) -> Vec<Self> {
        let secrets = routes.secrets.iter().map(|secret| {
            let unset = routes.is_skipped(secret).then(|| secret.env.to_string());
            let note = unset.as_ref().map_or("", |_| ", skipped since it is unset");
            Self {
                host: secret.url.server.host.to_string(),
                url_env: secret.url_env.first().map(ToString::to_string),
                unset,
                api_host: None,
                pull_requests: false,
                text: format!("secret {secret}{note}"),
            }
        });
        let repos = routes.repos.iter().map(|repo| Self {
            host: repo.url.server.host.to_string(),
            url_env: None,
            unset: None,
            api_host: Some(repo.url.server.api().host.to_string()),
            pull_requests: repo.pull_requests,
            text: format!("repo {repo}"),
        });
        secrets.chain(repos).collect()
    }

    fn has_api_at(&self, host: &str) -> bool {
        self.api_host.as_deref() == Some(host)
    }
}

impl PolicySummary {
    /// Call it after any change to the rules.
    pub fn update_digest(&mut self) {
        let mut lines = BTreeSet::new();
        let mut add = |kind: &str, rules: &[String]| {
            lines.extend(rules.iter().map(|rule| format!("{kind} {rule}\n")));
        };
        add("allow", &self.allow);
        add("deny", &self.deny);
        add("listen", &self.listen);
        for origin in &self.origins {
            add(&format!("{} allow", origin.selector), &origin.allow);
            add(&format!("{} deny", origin.selector), &origin.deny);
        }
        let audited = self.origins.iter().filter(|origin| origin.audit);
        lines.extend(audited.map(|origin| format!("{} audit\n", origin.selector)));
        lines.extend(self.routes.iter().map(|route| format!("{}\n", route.text)));
        lines.extend(self.locked.then(|| "locked\n".into()));
        self.digest = Some(format!(
            "sha256:{}",
            sha256(String::from_iter(lines).as_bytes())
        ));
    }

    /// A route that an allow rule for `target` would undo.
    pub fn route_to(&self, target: &Target) -> Option<&RouteSummary> {
        if target.is_localhost() {
            return None;
        }
        let host = target.to_string();
        let routes = self.routes.iter();
        let leading =
            routes.filter(|it| it.host == host || it.pull_requests && it.has_api_at(&host));
        // Of several, the one that is open widest says best what went wrong.
        leading.min_by_key(|it| (it.unset.is_some(), !it.pull_requests))
    }

    /// What to do in place of allowing `target`, if a route leads there or could.
    pub fn route_advice(&self, target: &Target) -> Option<String> {
        let host = target.to_string();
        let of_api = || {
            self.routes
                .iter()
                .find(|it| it.host != host && it.has_api_at(&host))
        };
        Some(self.route_to(target).or_else(of_api)?.advice(&host))
    }

    /// The network rules of the run that recorded this.
    pub fn to_policy(&self) -> Result<Policy, PolicyError> {
        let listen = self
            .listen
            .iter()
            .map(|text| Ports::parse(text).map(Term::Listen));
        let terms = self.host_rules().chain(listen);
        terms.map(|term| term.map(of_run)).collect()
    }

    /// `policy` with this one's allow and deny rules, origins and lock, which is all that a reload can change.
    pub fn apply_to(&self, policy: &Policy) -> Result<Policy, PolicyError> {
        let is_fixed = |statement: &&Statement| {
            !matches!(
                statement.term,
                Term::Allow(_) | Term::Deny(_) | Term::ForOrigin(..) | Term::Locked
            )
        };
        let fixed = policy.statements().iter().filter(is_fixed).cloned().map(Ok);
        let rules = self.host_rules().map(|term| term.map(of_run));
        fixed.chain(rules).collect()
    }

    /// The allow rules among `proposed`.
    pub fn proposed_rules(&self) -> Vec<Statement> {
        let rules = self.proposed.iter().flat_map(|text| parse_rule(text));
        rules.map(|rule| of_run(Term::Allow(rule))).collect()
    }

    fn host_rules(&self) -> impl Iterator<Item = Result<Term, PolicyError>> {
        terms(&self.allow, Term::Allow)
            .chain(terms(&self.deny, Term::Deny))
            .chain(self.origins.iter().flat_map(OriginSummary::terms))
            .chain(self.locked.then_some(Ok(Term::Locked)))
    }
}

fn terms<T>(texts: &[String], term: fn(Rule) -> T) -> impl Iterator<Item = Result<T, PolicyError>> {
    texts.iter().map(move |text| parse_rule(text).map(term))
}

fn of_run(term: Term) -> Statement {
    let origin = Origin {
        layer: Layer::Run,
        position: None,
        preset: None,
    };
    Statement { term, origin }
}
