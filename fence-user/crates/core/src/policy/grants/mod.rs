//! Grants: allow rules that `fence allow` or `--ask` adds to a running fence.

mod save;

use anyhow::{Result, ensure};
pub use save::{Addition, Additions, user_policy_path, with_rules_added};

use super::merged::Policy;
use super::native::{parse_rule, parse_rule_in};
use super::rule::{List, Rule};
use super::summary::{OriginSummary, PolicySummary};
use super::target::Target;
use super::warnings::check_allowed;

/// The rules granted so far. They are kept apart from the policy, so that a reload keeps them.
#[derive(Default)]
pub struct Grants(Vec<Rule>);

impl Grants {
    /// Returns whether it is new.
    pub fn add(&mut self, rule: &Rule) -> bool {
        let is_new = !self.0.contains(rule);
        if is_new {
            self.0.push(rule.clone());
        }
        is_new
    }

    /// `summary` with the grants added, unless it is locked.
    pub fn on_top_of(&self, mut summary: PolicySummary) -> PolicySummary {
        for text in self.0.iter().map(Rule::to_string) {
            if !summary.locked && !summary.allow.contains(&text) {
                summary.allow.push(text);
            }
        }
        summary.update_digest();
        summary
    }
}

/// Reads a rule as `--allow` or `--allow-address` would, whichever suits it.
pub fn parse_grant(text: &str) -> Result<Rule> {
    let list = match parse_rule(text).map(|rule| rule.target) {
        Ok(Target::Network(_)) => List::AllowAddresses,
        _ => List::Allow,
    };
    let rule = parse_rule_in(text, Some(list))?;
    rule.check_fits(list)?;
    check_allowed(&rule.target)?;
    Ok(rule)
}

impl Policy {
    /// Fails if the policy is locked, or if its deny rules would leave nothing of `rule`.
    pub fn check_grant(&self, rule: &Rule) -> Result<()> {
        ensure!(
            !self.locked(),
            "the managed policy is locked, so nothing can be added to this run: ask that file's owner"
        );
        ensure!(
            !self.closes(rule),
            "a deny rule covers {rule}, and a deny rule always wins: remove it, then run `fence reload`"
        );
        Ok(())
    }

    /// This policy with `rules` allowed too.
    pub fn with_grants(&self, rules: &[Rule]) -> Result<Self> {
        for rule in rules {
            self.check_grant(rule)?;
        }
        let mut summary = PolicySummary {
            allow: self.allow_rules(),
            deny: self.deny_rules(),
            origins: OriginSummary::all(self),
            ..PolicySummary::default()
        };
        summary.allow.extend(rules.iter().map(Rule::to_string));
        Ok(summary.apply_to(self)?)
    }
}
