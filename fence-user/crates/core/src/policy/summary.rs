//! Converts between a policy and its summary in a receipt.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::error::PolicyError;
use super::merged::Policy;
use super::native::parse_rule;
use super::ports::Ports;
use super::rule::Rule;
use super::statement::{Layer, Origin, Statement, Term};

/// The rules in force, each as `--allow` or `--deny` would take it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PolicySummary {
    pub sources: Vec<PolicySource>,
    pub allow: Vec<String>,
    pub deny: Vec<String>,
    /// The ports on which the job accepts clients from the network, each as `--listen` would take it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub listen: Vec<String>,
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

impl PolicySummary {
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
