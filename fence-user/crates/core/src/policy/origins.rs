//! `origins`: rules for some units and containers, beside those that all share.

use std::fmt;

use super::merged::Policy;
use super::selector::{OriginTerm, Selection, Selector};
use super::statement::{Statement, Term};
use crate::origin::Origin;

impl Policy {
    /// Each term of `origins`.
    pub fn origin_terms(&self) -> impl Iterator<Item = (&Selector, &OriginTerm)> {
        self.statements().iter().filter_map(|it| match &it.term {
            Term::ForOrigin(selector, term) => Some((selector, term)),
            _ => None,
        })
    }

    pub fn selectors(&self) -> Selection {
        let selectors = self.origin_terms().map(|(selector, _)| selector);
        selectors.cloned().collect()
    }

    pub fn selection_of(&self, origin: &Origin) -> Selection {
        let selectors = self.origin_terms().map(|(selector, _)| selector);
        let matching = selectors.filter(|selector| selector.matches(origin));
        matching.cloned().collect()
    }

    /// Whether an entry of `selection` has `audit: true`.
    pub fn audits(&self, selection: &Selection) -> bool {
        let mut terms = self.origin_terms();
        terms.any(|(selector, term)| *term == OriginTerm::Audit && selection.contains(selector))
    }

    pub fn for_origin(&self, origin: &Origin) -> Self {
        self.for_selection(&self.selection_of(origin))
    }

    /// The shared rules with those of `selection`.
    pub fn for_selection(&self, selection: &Selection) -> Self {
        self.with_origin_terms(|selector, _| selection.contains(selector))
    }

    /// The shared rules with every deny rule that could be for a container.
    pub fn for_unnamed_container(&self) -> Self {
        self.with_origin_terms(|selector, term| {
            selector.is_for_containers() && matches!(term, OriginTerm::Deny(_))
        })
    }

    fn with_origin_terms(&self, applies: impl Fn(&Selector, &OriginTerm) -> bool) -> Self {
        let in_force = |statement: &Statement| {
            let term = match &statement.term {
                Term::ForOrigin(selector, term) if applies(selector, term) => term.as_shared()?,
                Term::ForOrigin(..) => return None,
                shared => shared.clone(),
            };
            let origin = statement.origin.clone();
            Some(Statement { term, origin })
        };
        self.statements().iter().filter_map(in_force).collect()
    }
}

impl OriginTerm {
    /// The same rule for everyone.
    pub(super) fn as_shared(&self) -> Option<Term> {
        match self {
            Self::Allow(rule) => Some(Term::Allow(rule.clone())),
            Self::Deny(rule) => Some(Term::Deny(rule.clone())),
            Self::Audit => None,
        }
    }
}

impl fmt::Display for OriginTerm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.as_shared() {
            Some(term) => term.fmt(f),
            None => f.write_str("audit"),
        }
    }
}
