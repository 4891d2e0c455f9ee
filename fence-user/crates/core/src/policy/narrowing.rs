//! Filters the statements of a source that may only narrow the policy.

use std::path::Path;

use anyhow::bail;

use super::context::Context;
use super::merged::Policy;
use super::rule::Rule;
use super::selector::OriginTerm;
use super::statement::{Statement, Term};
use super::target::Target;
use crate::printable::shown;

/// How many terms a notice lists before it counts the rest.
const MAX_LISTED: usize = 8;

/// The statements of a source, by whether they would widen the policy.
pub(super) struct Narrowed {
    pub kept: Vec<Statement>,
    pub withheld: Vec<Statement>,
}

/// Splits statements into what may be added to `base` without widening it, and what may not.
/// A term that `counts_as_widening` is withheld too, unless `base` has it already.
pub(super) fn keep_narrowing(
    statements: Vec<Statement>,
    base: &Policy,
    counts_as_widening: fn(&Term) -> bool,
) -> Narrowed {
    let mut kept = Vec::new();
    let mut withheld = Vec::new();
    for statement in statements {
        match &statement.term {
            Term::Allow(rule) if is_redundant(rule, base) => {}
            term if !base.is_widened_by(term)
                && (!counts_as_widening(term) || base.implies(term)) =>
            {
                kept.push(statement)
            }
            // Keep a deny rule, but withhold its `quiet`, which would hide denials.
            term => {
                if let Some(term) = as_loud_denial(term) {
                    let origin = statement.origin.clone();
                    kept.push(Statement { term, origin });
                }
                withheld.push(statement);
            }
        }
    }
    Narrowed { kept, withheld }
}

fn as_loud_denial(term: &Term) -> Option<Term> {
    let loud = |rule: &Rule| Rule {
        quiet: false,
        ..rule.clone()
    };
    match term {
        Term::Deny(rule) => Some(Term::Deny(loud(rule))),
        Term::ForOrigin(selector, OriginTerm::Deny(rule)) => Some(Term::ForOrigin(
            selector.clone(),
            OriginTerm::Deny(loud(rule)),
        )),
        _ => None,
    }
}

/// Whether `rule` allows nothing new, and so is dropped silently instead of withheld. An exact name
/// under an allowed wildcard counts as redundant, although it would also allow private addresses.
fn is_redundant(rule: &Rule, base: &Policy) -> bool {
    let private = rule.private && !matches!(rule.target, Target::Name(_));
    base.implies(&Term::Allow(Rule {
        private,
        ..rule.clone()
    }))
}

/// The terms, short enough for one line of a notice.
pub(super) fn listed(statements: &[Statement]) -> String {
    let mut items: Vec<_> = statements
        .iter()
        .map(|statement| match statement.origin.preset {
            Some(name) => format!("preset {name}"),
            None => statement.term.to_string(),
        })
        .collect();
    items.dedup();
    if items.len() > MAX_LISTED {
        let rest = items.split_off(MAX_LISTED).len();
        items.push(format!("and {rest} more"));
    }
    items.join(", ")
}

/// Refuses a rule that allows a path through a symlink in the project. A job can write there, so it
/// could point the symlink anywhere for the next run.
pub(super) fn check_for_symlinks(
    statement: &Statement,
    project: &Path,
    context: &Context,
) -> anyhow::Result<()> {
    let Statement { term, origin } = statement;
    let place = term.place().filter(|_| !term.restricts());
    let Some(path) = place.and_then(|place| place.path.as_ref()) else {
        return Ok(());
    };
    let mut inside = path
        .ancestors()
        .take_while(|part| part.starts_with(project));
    match inside.find(|part| context.files.is_symlink(part)) {
        Some(link) => bail!(
            "{origin}: `{term}` goes through {}, a symbolic link that a job could change; name the real path",
            shown(link)
        ),
        None => Ok(()),
    }
}
