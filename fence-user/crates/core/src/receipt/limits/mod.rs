//! The limits that a receipt lists: what a run leaves open or unmonitored.
//!
//! `table.rs` defines each one. The code that finds a limit calls the function that is named after
//! its id, such as [`fence_removed`].

mod class;
mod table;
#[cfg(test)]
mod tests;

pub use class::LimitClass;
pub use table::*;

use super::types::Mode;
use crate::decision::{Environment, Ruleset};
use crate::policy::{OriginTerm, Policy};

/// The limits of `fence attach`.
pub fn of_attachment(policy: &Policy, ruleset: &Ruleset, mode: Mode) -> Vec<Limit> {
    let mut limits = common(ruleset, mode);
    limits.push(attached());
    for limit in of_origins(policy, mode) {
        if limits.iter().all(|known| known.id != limit.id) {
            limits.push(limit);
        }
    }
    limits
}

/// The limits that the entries of `origins` add.
pub fn of_origins(policy: &Policy, mode: Mode) -> Vec<Limit> {
    let selectors = policy.selectors();
    if selectors.is_empty() {
        return Vec::new();
    }
    let all_rules = Ruleset::new(policy.for_selection(&selectors), Environment::default());
    let mut limits = common(&all_rules, mode);
    let audited = policy
        .origin_terms()
        .filter(|(_, term)| **term == OriginTerm::Audit);
    let audited = Vec::from_iter(audited.map(|(selector, _)| selector.to_string()));
    if !audited.is_empty() {
        limits.push(audited_origins(&audited.join(", ")));
    }
    limits
}

/// The limits of every run with these rules.
pub fn common(ruleset: &Ruleset, mode: Mode) -> Vec<Limit> {
    let mut limits = vec![allowed_hosts(), platform(), server_name()];
    if mode == Mode::Audit {
        limits.push(audit());
    }
    if ruleset.policy().allows_every_name() {
        limits.push(open_list());
    }
    if ruleset.opens_this_host() {
        limits.push(host_services());
    }
    limits
}
