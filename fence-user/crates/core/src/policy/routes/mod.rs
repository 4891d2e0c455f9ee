//! `secrets` and `repos`: the servers that a job reaches only through fence, which adds the
//! credential.

mod known;
mod repo;
mod request;
mod secret;
mod url;
mod variable;

pub use self::url::{RouteUrl, Server};
pub(super) use repo::RepoEntry;
pub use repo::{RefUpdate, Repo};
pub use request::RequestPath;
pub(super) use secret::SecretEntry;
pub use secret::{HeaderTemplate, Secret};
pub use variable::Variable;

use anyhow::{bail, ensure};

use super::statement::{Statement, Term};
use super::target::Target;

/// Each URL of `secrets`, and each forge, takes a port.
const MAX_PORTS: usize = 64;

/// The routes of a policy.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Routes {
    pub secrets: Vec<Secret>,
    /// Each repository once.
    pub repos: Vec<Repo>,
}

impl Routes {
    pub fn is_empty(&self) -> bool {
        self.secrets.is_empty() && self.repos.is_empty()
    }

    /// The distinct URLs of the secrets.
    pub fn apis(&self) -> Vec<&RouteUrl> {
        distinct(self.secrets.iter().map(|secret| &secret.url))
    }

    /// The distinct servers of the repositories.
    pub fn forges(&self) -> Vec<&Server> {
        distinct(self.repos.iter().map(|repo| &repo.url.server))
    }

    /// The distinct servers of both.
    pub fn servers(&self) -> Vec<&Server> {
        distinct(
            self.apis()
                .into_iter()
                .map(|url| &url.server)
                .chain(self.forges()),
        )
    }

    /// Whether the job gets a route's URL in `variable`.
    pub fn has_url_in(&self, variable: &str) -> bool {
        let mut names = self.secrets.iter().flat_map(|secret| &secret.url_env);
        names.any(|name| name.as_str() == variable)
    }

    pub(super) fn add_repo(&mut self, repo: &Repo) {
        match self.repos.iter_mut().find(|known| known.is_at(&repo.url)) {
            Some(known) => known.absorb(repo),
            None => self.repos.push(repo.clone()),
        }
    }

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
                    let origins = [first, second].map(|it| it.origin.to_string());
                    bail!(
                        "{}: {conflict}",
                        distinct(origins.into_iter()).join(" and ")
                    );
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
            let (one, other) = (first.token_env.as_ref()?, second.token_env.as_ref()?);
            (first.is_at(&second.url) && one != other)
                .then(|| format!("{} has two tokens, {one} and {other}; keep one", first.url))
        }
        _ => None,
    }
}

fn distinct<T: PartialEq>(items: impl Iterator<Item = T>) -> Vec<T> {
    items.fold(Vec::new(), |mut all, item| {
        if !all.contains(&item) {
            all.push(item);
        }
        all
    })
}
