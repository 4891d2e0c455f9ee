//! Wildcards that could replace many of the suggested names.

use std::collections::{BTreeMap, HashSet};

use crate::policy::{Context, Rule, Target, Term, parse_grant, warning};

/// The fewest names that a wildcard is offered for.
const MIN_NAMES: usize = 4;

/// Each wildcard, with the number of `rules` that it covers. They differ in one label only. None
/// covers a public suffix or shared hosting.
pub(super) fn offers(rules: &[Rule], context: &Context) -> Vec<(Rule, usize)> {
    let mut groups = BTreeMap::<_, Vec<usize>>::new();
    for (index, rule) in rules.iter().enumerate().filter(|(_, rule)| rule.check_name) {
        let Target::Name(name) = &rule.target else {
            continue;
        };
        let labels = Vec::from_iter(name.as_str().split('.'));
        for varying in 0..labels.len().saturating_sub(2) {
            let mut pattern = labels.clone();
            pattern[varying] = "*";
            let text = rule
                .to_string()
                .replacen(name.as_str(), &pattern.join("."), 1);
            groups.entry(text).or_default().push(index);
        }
    }
    let mut groups = Vec::from_iter(groups);
    groups.sort_by_key(|(_, members)| std::cmp::Reverse(members.len()));

    let mut offers = Vec::new();
    let mut covered = HashSet::new();
    for (text, members) in groups {
        if members.iter().filter(|it| !covered.contains(*it)).count() >= MIN_NAMES
            && let Ok(rule) = parse_grant(&text)
            && warning(&Term::Allow(rule.clone()), context).is_none()
        {
            offers.push((rule, members.len()));
            covered.extend(members);
        }
    }
    offers
}
