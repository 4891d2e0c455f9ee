//! Where a route meets the policy's other statements.

use anyhow::{bail, ensure};

use super::routes::{Routes, Secret};
use super::statement::{Statement, Term};
use super::target::Target;

/// Each URL of `secrets`, and each forge, takes a port.
const MAX_PORTS: usize = 64;

impl Routes {
    /// Whether `statement` is a preset's rule for an API that a well-known secret now leads to.
    pub(super) fn replaces(&self, statement: &Statement) -> bool {
        let (Term::Allow(rule), Some(_)) = (&statement.term, statement.origin.preset) else {
            return false;
        };
        let known = self.secrets.iter().filter_map(Secret::known);
        matches!(&rule.target, Target::Name(name) if known.map(|it| it.host).any(|it| it == name.as_str()))
    }

    /// Fails if two of the routes among `statements` contradict each other.
    pub(super) fn check(&self, statements: &[Statement]) -> anyhow::Result<()> {
        ensure!(
            self.apis().len() + self.forges().len() <= MAX_PORTS,
            "`secrets` and `repos` lead to more than {MAX_PORTS} URLs and forges; remove some"
        );
        let is_route = |it: &&Statement| matches!(it.term, Term::Secret(_) | Term::Repo(_));
        let routes = Vec::from_iter(statements.iter().filter(is_route));
        for (index, first) in routes.iter().enumerate() {
            for second in &routes[index + 1..] {
                if let Some(conflict) = conflict(&first.term, &second.term) {
                    let mut origins = vec![first.origin.to_string(), second.origin.to_string()];
                    origins.dedup();
                    bail!("{}: {conflict}", origins.join(" and "));
                }
            }
        }
        Ok(())
    }
}

fn conflict(first: &Term, second: &Term) -> Option<String> {
    match (first, second) {
        (Term::Secret(first), Term::Secret(second)) => first.conflict_with(second),
        (Term::Repo(first), Term::Repo(second)) => {
            let one = first.token_env.as_ref()?;
            let other = second.token_env.as_ref()?;
            (first.is_at(&second.url) && one != other)
                .then(|| format!("{} has two tokens, {one} and {other}; keep one", first.url))
        }
        _ => None,
    }
}
