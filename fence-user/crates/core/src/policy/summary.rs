//! Converts between a policy and its summary in a receipt.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::error::PolicyError;
use super::merged::Policy;
use super::native::parse_rule;
use super::ports::Ports;
use super::routes::Routes;
use super::rule::Rule;
use super::statement::{Layer, Origin, Statement, Term};
use super::target::Target;

/// The rules in force, each as `--allow` or `--deny` would take it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PolicySummary {
    pub sources: Vec<PolicySource>,
    pub allow: Vec<String>,
    pub deny: Vec<String>,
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
}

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
    /// The entry in words.
    pub text: String,
}

impl RouteSummary {
    /// What to do in place of allowing the host, which would undo the route.
    pub fn advice(&self) -> String {
        match &self.url_env {
            Some(name) => format!("have the program use ${name}, which leads there"),
            None => {
                "use git, with the URL as --repo has it and no rewriting of your own".to_owned()
            }
        }
    }

    pub fn all(routes: &Routes) -> Vec<Self> {
        let secrets = routes.secrets.iter().map(|secret| Self {
            host: secret.url.server.host.to_string(),
            url_env: secret.url_env.first().map(ToString::to_string),
            text: format!("secret {secret}"),
        });
        let repos = routes.repos.iter().map(|repo| Self {
            host: repo.url.server.host.to_string(),
            url_env: None,
            text: format!("repo {repo}"),
        });
        secrets.chain(repos).collect()
    }
}

impl PolicySummary {
    /// A route that an allow rule for `target` would undo.
    pub fn route_to(&self, target: &Target) -> Option<&RouteSummary> {
        if target.is_localhost() {
            return None;
        }
        let host = target.to_string();
        self.routes.iter().find(|route| route.host == host)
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

    /// `policy` with this one's allow and deny rules and lock, which is all that a reload can change.
    pub fn apply_to(&self, policy: &Policy) -> Result<Policy, PolicyError> {
        let is_fixed = |statement: &&Statement| {
            !matches!(
                statement.term,
                Term::Allow(_) | Term::Deny(_) | Term::Locked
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
        fn terms(
            texts: &[String],
            term: fn(Rule) -> Term,
        ) -> impl Iterator<Item = Result<Term, PolicyError>> {
            texts.iter().map(move |text| parse_rule(text).map(term))
        }
        terms(&self.allow, Term::Allow)
            .chain(terms(&self.deny, Term::Deny))
            .chain(self.locked.then_some(Ok(Term::Locked)))
    }
}

fn of_run(term: Term) -> Statement {
    let origin = Origin {
        layer: Layer::Run,
        position: None,
        preset: None,
    };
    Statement { term, origin }
}
